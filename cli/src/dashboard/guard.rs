//! What every request must pass, and what every response says to the browser.
//!
//! The secret is the first part of every path. A cookie would also be sent to other users' servers
//! on this machine's other ports, and with requests that other sites make.

use std::sync::Arc;

use axum::{
    Extension,
    extract::{Request, State},
    http::{HeaderValue, Method, StatusCode},
    middleware::Next,
    response::{IntoResponse, Response},
};
use subtle::ConstantTimeEq;

use crate::web;

const POLICIES: [(&str, &str); 7] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
         connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
         require-trusted-types-for 'script'; trusted-types 'none'",
    ),
    ("referrer-policy", "no-referrer"),
    ("cache-control", "no-store"),
    ("x-content-type-options", "nosniff"),
    ("x-frame-options", "DENY"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
];

/// It lasts as long as this process, and is written nowhere but in the link.
#[derive(Clone)]
pub struct Secret(Arc<str>);

impl Secret {
    /// 122 bits from the operating system.
    pub fn generate() -> Self {
        Self(format!("/{}", uuid::Uuid::new_v4().simple()).into())
    }

    /// How every path begins.
    pub fn prefix(&self) -> &str {
        &self.0
    }
}

pub async fn check(State(secret): State<Secret>, request: Request, next: Next) -> Response {
    let mut response = match admit(&secret, &request) {
        Ok(()) => (Extension(web::Admitted), next.run(request).await).into_response(),
        Err(reason) => (StatusCode::FORBIDDEN, reason).into_response(),
    };
    for (name, value) in POLICIES {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

fn admit(Secret(secret): &Secret, request: &Request) -> Result<(), &'static str> {
    if !web::names_loopback(request.headers()) {
        return Err("The dashboard answers only as 127.0.0.1 or localhost.");
    }
    let path = request.uri().path().split_at_checked(secret.len());
    let Some((_, rest)) =
        path.filter(|(start, _)| start.as_bytes().ct_eq(secret.as_bytes()).into())
    else {
        return Err("Open the link that `jinni dashboard` printed. It is new at each start.");
    };
    let header = |name| request.headers().get(name).map(|it| it.to_str().unwrap_or("?"));
    let is_own = |origin: &str| origin.strip_prefix("http://") == header("host");
    // The link may be followed from any page, such as a terminal in a browser.
    let is_visit = matches!(rest, "" | "/") && header("sec-fetch-dest") == Some("document");
    let is_same_site =
        header("sec-fetch-site").is_none_or(|it| matches!(it, "same-origin" | "none"));
    if !header("origin").is_none_or(is_own) || !(is_same_site || is_visit) {
        return Err("The dashboard takes no requests from other sites.");
    }
    // No form can send this type, and no other site's script may without asking first.
    if request.method() != Method::GET && header("content-type") != Some("application/json") {
        return Err("A change must be sent as application/json.");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn admits(method: &str, path: &str, headers: &[(&'static str, &'static str)]) -> bool {
        let mut request = Request::builder().method(method).uri(path).body(().into()).unwrap();
        for (name, value) in [("host", "127.0.0.1:4180")].iter().chain(headers) {
            request.headers_mut().insert(*name, HeaderValue::from_static(value));
        }
        admit(&Secret("/open".into()), &request).is_ok()
    }

    #[test]
    fn every_path_needs_the_secret() {
        assert!(admits("GET", "/open/", &[]));
        for path in ["/", "/ope", "/opem/", "/api/feed", "/x/open/"] {
            assert!(!admits("GET", path, &[]), "{path}");
        }
    }

    #[test]
    fn only_this_machines_own_names_are_answered() {
        for host in ["localhost:9", "127.0.0.1", "[::1]:4180"] {
            assert!(admits("GET", "/open/", &[("host", host)]), "{host}");
        }
        for host in ["site.test", "127.0.0.1.site.test:4180", "localhost.test", "0.0.0.0", ""] {
            assert!(!admits("GET", "/open/", &[("host", host)]), "{host}");
        }
    }

    #[test]
    fn another_site_may_link_to_the_page_and_do_nothing_else() {
        let json = ("content-type", "application/json");
        assert!(admits("POST", "/open/api", &[json, ("origin", "http://127.0.0.1:4180")]));
        for origin in ["http://127.0.0.1:8000", "http://site.test", "null"] {
            assert!(!admits("POST", "/open/api", &[json, ("origin", origin)]), "{origin}");
        }
        assert!(!admits("POST", "/open/api", &[("content-type", "text/plain")]));
        let visit = [("sec-fetch-site", "cross-site"), ("sec-fetch-dest", "document")];
        assert!(admits("GET", "/open/", &visit));
        assert!(!admits("GET", "/open/api", &visit));
        assert!(!admits("GET", "/open/", &[("sec-fetch-site", "same-site")]));
    }
}
