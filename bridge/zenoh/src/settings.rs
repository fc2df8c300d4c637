//! What the bridge says of its testbed, and the Zenoh configuration that follows from it.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde_json::{Value, json};

pub const PROTOCOL: u32 = 1;
/// After this much silence a connection is made anew, which is quicker than waiting for TCP to back off.
const LEASE_MS: u32 = 2000;
/// A peer that takes nothing holds up the packets for the others once, for this long.
const DROP_AFTER_US: u32 = 50_000;

#[derive(Deserialize)]
pub struct Settings {
    /// Each board's name. Elsewhere a board goes by its place here.
    pub boards: Vec<String>,
    pub here: usize,
    pub lead: usize,
    /// Where the lead listens.
    pub address: String,
    pub scouting: bool,
    pub credentials: Option<Credentials>,
}

/// In PEM.
#[derive(Deserialize)]
pub struct Credentials {
    authority: String,
    certificate: String,
    key: String,
}

impl Settings {
    pub fn is_lead(&self) -> bool {
        self.here == self.lead
    }

    pub fn peers(&self) -> impl Iterator<Item = usize> {
        (0..self.boards.len()).filter(|&board| board != self.here && (self.is_lead() || board == self.lead))
    }

    /// The key under which one board sends to another.
    pub fn key(&self, from: usize, to: usize, lane: &str) -> String {
        format!("flatbridge/{}/{}/{lane}", self.boards[from], self.boards[to])
    }

    pub fn to_zenoh(&self) -> Value {
        let protocol = if self.credentials.is_some() { "tls" } else { "tcp" };
        let endpoint =
            |is_used: bool| Vec::from_iter(is_used.then(|| format!("{protocol}/{}", self.address)));
        let scouted: &[&str] = if self.is_lead() { &[] } else { &["peer"] };
        // Zenoh's own queue drops a packet whenever a busy machine holds its sender up for a millisecond.
        let queue = json!({"size": {"real_time": 16}, "congestion_control": {"drop": {"wait_before_drop": DROP_AFTER_US}}});
        let mut config = json!({
            "mode": "peer",
            "listen": {"endpoints": endpoint(self.is_lead())},
            "connect": {
                "endpoints": endpoint(!self.is_lead() && !self.scouting),
                "retry": {"period_init_ms": 100, "period_max_ms": 500, "period_increase_factor": 2},
            },
            "open": {"return_conditions": {"connect_scouted": false, "declares": false}},
            "scouting": {
                "multicast": {"enabled": self.scouting, "autoconnect": scouted, "listen": self.is_lead()},
                "gossip": {"enabled": false},
            },
            "transport": {
                "unicast": {"open_timeout": LEASE_MS, "accept_timeout": LEASE_MS},
                "link": {"protocols": [protocol], "tx": {"lease": LEASE_MS, "queue": queue}},
            },
        });
        if let Some(credentials) = &self.credentials {
            config["transport"]["link"]["tls"] = credentials.to_zenoh();
            config["access_control"] = self.access_control();
        }
        config
    }

    /// A certificate from the authority is not enough. Its name must be that of a peer, and it may speak only as that peer.
    fn access_control(&self) -> Value {
        let (mut rules, mut subjects, mut policies) = (Vec::new(), Vec::new(), Vec::new());
        for peer in self.peers() {
            let (name, inward, outward) =
                (&self.boards[peer], self.key(peer, self.here, "*"), self.key(self.here, peer, "*"));
            let allowed = [
                ("put", "ingress", &inward),
                ("put", "egress", &outward),
                ("declare_subscriber", "ingress", &outward),
                ("declare_subscriber", "egress", &inward),
            ];
            let ids = allowed.map(|(message, flow, key)| {
                let id = format!("{name} {message} {flow}");
                rules.push(json!({"id": id, "permission": "allow", "messages": [message], "flows": [flow], "key_exprs": [key]}));
                id
            });
            subjects.push(json!({"id": name, "cert_common_names": [name]}));
            policies.push(json!({"rules": ids, "subjects": [name]}));
        }
        json!({"enabled": true, "default_permission": "deny", "rules": rules, "subjects": subjects, "policies": policies})
    }
}

impl Credentials {
    fn to_zenoh(&self) -> Value {
        let [authority, certificate, key] =
            [&self.authority, &self.certificate, &self.key].map(|pem| BASE64_STANDARD.encode(pem));
        json!({
            "enable_mtls": true,
            "root_ca_certificate_base64": authority,
            "listen_certificate_base64": certificate,
            "listen_private_key_base64": key,
            "connect_certificate_base64": certificate,
            "connect_private_key_base64": key,
            // A board is known by its name and not by its address, and the access rules check that name.
            "verify_name_on_connect": false,
            "close_link_on_expiration": true,
        })
    }
}
