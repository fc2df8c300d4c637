//! Who may use the site. The Host and the Origin keep other sites' pages out, and a token keeps other people out.

use std::net::{IpAddr, SocketAddr};

use hyper::header::{self, HeaderName};
use hyper::{Request, StatusCode};

use super::{Response, WebConfig, WebError, reject, respond};
use crate::token::Token;

const ASK_FOR_TOKEN: &str = include_str!("page/token.html");
/// What that form needs. Neither says anything of the bench.
const PUBLIC: [&str; 2] = ["/style.css", "/icon.svg"];

pub struct Access {
    token: Option<Token>,
    names: Vec<String>,
}

pub fn own_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().to_lowercase()
}

fn value<B>(request: &Request<B>, name: HeaderName) -> Option<&str> {
    request.headers().get(name).map(|value| value.to_str().unwrap_or("?"))
}

fn percent_decoded(text: &str) -> Vec<u8> {
    let mut parts = text.split('%');
    let first = parts.next().unwrap_or_default().bytes();
    let decode = |part: &'_ str| {
        flatbridge_files::text::parse_hex(part.get(..2).unwrap_or(""))
            .into_iter()
            .flatten()
            .chain(part.bytes().skip(2))
            .collect::<Vec<_>>()
    };
    first.chain(parts.flat_map(decode)).collect()
}

impl Access {
    pub fn new(config: &WebConfig, address: SocketAddr) -> Result<Self, WebError> {
        let token = config.token_file.as_deref().map(Token::read).transpose()?;
        if token.is_none() && (!address.ip().is_loopback() || !config.hosts.is_empty()) {
            return Err(WebError::NeedsToken);
        }
        let own = token.iter().flat_map(|_| [own_name(), own_name() + ".local"]);
        Ok(Self { names: own.chain(config.hosts.iter().map(|name| name.to_lowercase())).collect(), token })
    }

    /// Whether the Host header names this machine. An unknown name is refused, since DNS rebinding can point any name
    /// here.
    fn is_own(&self, host: &str) -> bool {
        let name =
            host.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok()).map_or(host, |pair| pair.0);
        match name.trim_matches(['[', ']']).parse::<IpAddr>() {
            Ok(address) => address.is_loopback() || self.token.is_some(),
            Err(_) => name == "localhost" || self.names.iter().any(|known| known == name),
        }
    }

    pub fn intercept<B>(&self, request: &Request<B>) -> Option<Response> {
        let host = value(request, header::HOST).unwrap_or_default().to_lowercase();
        let is_same_site = |origin: &str| {
            origin.split_once("://").is_some_and(|(_, origin)| origin.eq_ignore_ascii_case(&host))
        };
        if !self.is_own(&host) {
            return Some(reject(
                StatusCode::FORBIDDEN,
                "this Host is not known; use the address, or add the name to `hosts` under [web]",
            ));
        } else if !value(request, header::ORIGIN).is_none_or(is_same_site) {
            return Some(reject(StatusCode::FORBIDDEN, "a page of another site may not use this one"));
        }
        let token = self.token.as_ref()?;
        // The cookie's name has the port in it: browsers share cookies among ports, and each bench has its own token.
        let cookie = format!(
            "flatbridge{}=",
            host.rsplit_once(':').map_or("", |pair| pair.1).replace(|c: char| !c.is_ascii_digit(), "")
        );
        let typed = request.uri().query().and_then(|query| query.strip_prefix("token="));
        // A form sends a space as `+`, but in an address that was pasted a `+` is itself.
        let mut readings = typed.into_iter().flat_map(|typed| [typed.into(), typed.replace('+', "%20")]);
        if let Some(typed) = readings
            .find(|typed| token.admits(percent_decoded(typed).trim_ascii()) && !typed.contains([';', ',']))
        {
            let kept = format!("{cookie}{typed}; Path=/; HttpOnly; SameSite=Strict");
            return Some(respond(
                StatusCode::SEE_OTHER,
                "text/plain",
                "",
                &[(header::SET_COOKIE, &kept), (header::LOCATION, "/")],
            ));
        }
        let cookies = value(request, header::COOKIE).unwrap_or_default().split(';');
        let bearer = value(request, header::AUTHORIZATION)
            .and_then(|value| Some(value.strip_prefix("Bearer ")?.trim().into()));
        let mut offered =
            cookies.filter_map(|it| it.trim().strip_prefix(&cookie)).map(percent_decoded).chain(bearer);
        match request.uri().path() {
            _ if offered.any(|offered| token.admits(offered.trim_ascii())) => None,
            path if PUBLIC.contains(&path) => None,
            "/" => Some(respond(
                StatusCode::UNAUTHORIZED,
                "text/html",
                ASK_FOR_TOKEN.replace("<!-- refusal -->", typed.map_or("", |_| "That was not the token.")),
                &[(header::WWW_AUTHENTICATE, "Bearer")],
            )),
            _ => Some(reject(
                StatusCode::UNAUTHORIZED,
                "this needs the bench's token, as `Authorization: Bearer TOKEN`",
            )),
        }
    }
}

/// For fuzzing: the first line is the URI, and each further line is one of the headers that are checked.
#[cfg(feature = "fuzzing")]
pub fn check_as_request(lines: &[u8]) {
    let mut lines = lines.split(|&byte| byte == b'\n');
    let request = Request::get(lines.next().unwrap_or_default());
    let headers =
        [header::HOST, header::ORIGIN, header::COOKIE, header::AUTHORIZATION].into_iter().zip(lines);
    let Ok(request) = headers.fold(request, |request, (name, value)| request.header(name, value)).body(())
    else {
        return;
    };
    let access = Access { token: Token::new(&[0xF7; 16]), names: Vec::new() };
    access.intercept(&request);
}
