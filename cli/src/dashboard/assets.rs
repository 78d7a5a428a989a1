//! The page's files, which are built into the executable.

use axum::{Router, http::header::CONTENT_TYPE, response::Redirect, routing::get};

macro_rules! files {
    ($($path:literal),* $(,)?) => { &[$(($path, include_str!(concat!("../../web/", $path)))),*] };
}

const PAGE: &str = "index.html";
const FILES: &[(&str, &str)] = files![
    "index.html",
    "icon.svg",
    "theme.css",
    "layout.css",
    "parts.css",
    "api.js",
    "chart.js",
    "dom.js",
    "format.js",
    "grid.js",
    "host.js",
    "hosts.js",
    "job.js",
    "jobs.js",
    "list.js",
    "main.js",
    "services.js",
    "status.js",
    "timeline.js",
    "transfers.js",
    "vendor/uPlot.iife.min.js",
    "vendor/uPlot.min.css",
];

pub fn routes(prefix: &str) -> Router {
    // The page's links are relative, so its own address must end in a slash.
    let home = Redirect::temporary(&format!("{prefix}/"));
    let router = Router::new().route(prefix, get(async move || home));
    FILES.iter().fold(router, |router, &(name, content)| {
        let kind = match name.rsplit('.').next() {
            Some("html") => "text/html; charset=utf-8",
            Some("css") => "text/css; charset=utf-8",
            Some("svg") => "image/svg+xml",
            _ => "text/javascript; charset=utf-8",
        };
        let path = format!("{prefix}/{}", if name == PAGE { "" } else { name });
        router.route(&path, get(async move || ([(CONTENT_TYPE, kind)], content)))
    })
}
