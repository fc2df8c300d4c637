//! The dashboard, its HTTP and WebSocket interface, and metrics. docs/dashboard.md describes them.
//!
//! It runs on the control thread and speaks the shell's commands, so no browser can reach the tick.

mod access;
mod metrics;
mod socket;

use std::convert::Infallible;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use flatbridge_record::export::plot;
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::{Bytes, Incoming};
use hyper::header::{self, HeaderName, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpListener;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use self::access::Access;
use crate::control::{self, Handle, MAX_LINE_LEN, Overview, ShellError};
use crate::token::TokenError;

#[cfg(feature = "fuzzing")]
pub use self::access::check_as_request;

const DEFAULT_PORT: u16 = 8642;
const MAX_CONNECTIONS: usize = 64;
const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_HEAD_LEN: usize = 16 * 1024;

macro_rules! page {
    ($($name:literal $kind:literal,)+) => { [$((concat!("/", $name), $kind, include_str!(concat!("page/", $name)))),+] };
}

const PAGE: &[(&str, &str, &str)] = &page! {
    "index.html" "text/html",
    "style.css" "text/css",
    "icon.svg" "image/svg+xml",
    "land.svg" "image/svg+xml",
    "main.js" "text/javascript",
    "attitude.js" "text/javascript",
    "console.js" "text/javascript",
    "diagram.js" "text/javascript",
    "dom.js" "text/javascript",
    "faults.js" "text/javascript",
    "link.js" "text/javascript",
    "monitor.js" "text/javascript",
    "plots.js" "text/javascript",
    "timing.js" "text/javascript",
};

/// What the page shares with a run's report.
const PLOTTING: &[(&str, &str, &str)] = &[
    ("/chart.js", "text/javascript", plot::CHART_SCRIPT),
    ("/chart.css", "text/css", plot::CHART_STYLE),
    ("/uplot.js", "text/javascript", plot::UPLOT_SCRIPT),
    ("/uplot.css", "text/css", plot::UPLOT_STYLE),
    ("/uplot-licence.txt", "text/plain", plot::UPLOT_LICENCE),
];

type Request = hyper::Request<Incoming>;
type Response = hyper::Response<Full<Bytes>>;

#[derive(Clone, Default)]
pub struct WebConfig {
    pub listen: Option<SocketAddr>,
    pub token_file: Option<PathBuf>,
    pub is_read_only: bool,
    /// Names for this machine, besides its own and its addresses.
    pub hosts: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum WebError {
    #[error("write an IP address and a port, like 127.0.0.1:8642")]
    InvalidAddress,
    #[error(
        "a dashboard beyond this machine needs a token\n  \
        fix: run `openssl rand -hex 16 >web.token`, and add `--web-token-file web.token` or `token_file` under [web]"
    )]
    NeedsToken,
    #[error(transparent)]
    Token(#[from] TokenError),
    #[error("cannot serve the dashboard at {address}: {cause}")]
    Bind { address: SocketAddr, cause: std::io::Error },
}

/// Reads an address and a port, or only one of the two.
pub fn parse_listen(text: &str) -> Result<SocketAddr, WebError> {
    let text = text.trim().to_lowercase().replace("localhost", "127.0.0.1");
    let with_default_port = || text.parse().map(|address| SocketAddr::new(address, DEFAULT_PORT)).ok();
    let on_loopback = || text.parse().map(|port| SocketAddr::new(Ipv4Addr::LOCALHOST.into(), port)).ok();
    text.parse().ok().or_else(with_default_port).or_else(on_loopback).ok_or(WebError::InvalidAddress)
}

pub struct Web {
    listener: TcpListener,
    access: Access,
    is_read_only: bool,
}

struct Server {
    bench: Handle,
    access: Access,
    is_read_only: bool,
}

impl Web {
    pub async fn open(config: &WebConfig) -> Result<Self, WebError> {
        let wanted = config.listen.unwrap_or((Ipv4Addr::LOCALHOST, DEFAULT_PORT).into());
        let access = Access::new(config, wanted)?;
        let listener = match TcpListener::bind(wanted).await {
            // The default port is taken, most likely by another bench, so take any free one.
            Err(_) if config.listen.is_none() => TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await,
            other => other,
        };
        let listener = listener.map_err(|cause| WebError::Bind { address: wanted, cause })?;
        Ok(Self { listener, access, is_read_only: config.is_read_only })
    }

    /// The dashboard's address. It has no token in it, since it goes into logs.
    pub fn url(&self) -> String {
        match self.listener.local_addr() {
            Ok(address) if address.ip().is_unspecified() => {
                format!("http://{}:{}/", access::own_name(), address.port())
            }
            address => address.map(|address| format!("http://{address}/")).unwrap_or_default(),
        }
    }

    pub async fn serve(self, bench: Handle) {
        let server = Arc::new(Server { bench, access: self.access, is_read_only: self.is_read_only });
        let permits = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        // At the limit, a new connection waits in the kernel's backlog until another closes.
        while let Ok(permit) = permits.clone().acquire_owned().await {
            let Ok((stream, _)) = self.listener.accept().await else {
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            };
            stream.set_nodelay(true).ok();
            rustix::net::sockopt::set_tcp_user_timeout(&stream, 3 * TIMEOUT.as_millis() as u32).ok();
            let (server, permit) = (server.clone(), Arc::new(permit));
            let service = service_fn(move |request| {
                let (server, permit) = (server.clone(), permit.clone());
                async move { Ok::<_, Infallible>(server.answer(request, permit).await) }
            });
            let mut builder = http1::Builder::new();
            builder.timer(TokioTimer::new()).header_read_timeout(TIMEOUT).max_buf_size(MAX_HEAD_LEN);
            tokio::spawn(builder.serve_connection(TokioIo::new(stream), service).with_upgrades());
        }
    }
}

fn respond(status: StatusCode, kind: &str, body: impl Into<Bytes>, extra: &[(HeaderName, &str)]) -> Response {
    let kind = format!("{kind}; charset=utf-8");
    let standard = [
        (header::CONTENT_TYPE, &*kind),
        (
            header::CONTENT_SECURITY_POLICY,
            "default-src 'self'; frame-ancestors 'none'; base-uri 'none'; form-action 'self'",
        ),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    let mut response = Response::new(Full::new(body.into()));
    *response.status_mut() = status;
    let headers = standard
        .iter()
        .chain(extra)
        .filter_map(|(name, value)| Some((name.clone(), HeaderValue::from_str(value).ok()?)));
    response.headers_mut().extend(headers);
    response
}

fn refuse(status: StatusCode, error: &ShellError) -> Response {
    respond(status, "application/json", serde_json::to_string(error).unwrap_or_default() + "\n", &[])
}

fn reject(status: StatusCode, why: impl ToString) -> Response {
    refuse(status, &ShellError::usage(why))
}

impl Server {
    async fn answer(self: Arc<Self>, request: Request, permit: Arc<OwnedSemaphorePermit>) -> Response {
        if let Some(response) = self.access.intercept(&request) {
            return response;
        }
        let path = Some(request.uri().path()).filter(|&path| path != "/").unwrap_or("/index.html");
        match (request.method(), path, PAGE.iter().chain(PLOTTING).find(|file| file.0 == path)) {
            (&Method::GET | &Method::HEAD, _, Some(&(_, kind, text))) => {
                respond(StatusCode::OK, kind, text, &[])
            }
            (&Method::GET, "/metrics", _) => match Overview::of(&self.bench).await {
                Ok(overview) => {
                    let text = metrics::render(&self.bench.info.layout, &overview);
                    respond(StatusCode::OK, "text/plain; version=0.0.4", text, &[])
                }
                Err(error) => refuse(StatusCode::SERVICE_UNAVAILABLE, &error),
            },
            (&Method::GET, "/api/v1/socket", _) => socket::accept(self, request, permit),
            (&Method::POST, "/api/v1/command", _) => self.execute(request).await,
            (_, "/metrics" | "/api/v1/socket" | "/api/v1/command", _) | (.., Some(_)) => {
                reject(StatusCode::METHOD_NOT_ALLOWED, "POST a command, and GET all else")
            }
            _ => reject(StatusCode::NOT_FOUND, "there is no such page"),
        }
    }

    /// Refuses what a read-only site may not do.
    fn authorize(&self, line: &str) -> Result<(), ShellError> {
        match self.is_read_only && !control::is_read_only(line) {
            true => Err(ShellError::failed("this dashboard is read-only")),
            false => Ok(()),
        }
    }

    async fn execute(&self, request: Request) -> Response {
        let body =
            match tokio::time::timeout(TIMEOUT, Limited::new(request.into_body(), MAX_LINE_LEN).collect())
                .await
            {
                Ok(Ok(body)) => body.to_bytes(),
                Ok(Err(_)) => {
                    return reject(
                        StatusCode::PAYLOAD_TOO_LARGE,
                        format!("a command is at most {MAX_LINE_LEN} bytes"),
                    );
                }
                Err(_) => return reject(StatusCode::REQUEST_TIMEOUT, "the command did not arrive in time"),
            };
        let line = String::from_utf8_lossy(&body);
        if let Err(error) = self.authorize(&line) {
            return refuse(StatusCode::FORBIDDEN, &error);
        } else if let Ok(control::CommandKind::Stream { .. }) =
            control::validate(&self.bench.info.settings, &self.bench.info.layout, &line)
        {
            return reject(StatusCode::BAD_REQUEST, "a stream needs the WebSocket at /api/v1/socket");
        }
        match control::run(&self.bench, line.trim(), &control::FileAccess::Denied).await {
            Ok(reply) => respond(
                StatusCode::OK,
                "application/json",
                serde_json::to_string(&reply).unwrap_or_default() + "\n",
                &[],
            ),
            Err(error) => {
                refuse(if error.is_usage() { StatusCode::BAD_REQUEST } else { StatusCode::CONFLICT }, &error)
            }
        }
    }
}
