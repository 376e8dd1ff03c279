//! The cookie that carries a link's token through a page's further requests, kept apart from the page's own.

use axum::http::{HeaderMap, HeaderValue, header};
use chrono::TimeDelta;
use pinfold_domain::preview::{PreviewDomain, TOKEN_NAME};

/// With the prefix, a browser lets no other host set it. That needs TLS.
fn name(domain: &PreviewDomain) -> String {
    format!("{}{TOKEN_NAME}", if domain.is_secure() { "__Host-" } else { "" })
}

pub fn grant(domain: &PreviewDomain, token: &str, life: TimeDelta) -> Option<HeaderValue> {
    // A partitioned cookie also works in a frame on another site, and only beneath the site where it was set.
    let reach = if domain.is_secure() { "Secure; SameSite=None; Partitioned" } else { "SameSite=Lax" };
    format!("{}={token}; Path=/; Max-Age={}; HttpOnly; {reach}", name(domain), life.num_seconds() + 1).try_into().ok()
}

pub fn has_own(headers: &HeaderMap, domain: &PreviewDomain) -> bool {
    let start = format!("{}=", name(domain));
    headers.get_all(header::COOKIE).iter().flat_map(parts).any(|cookie| cookie.starts_with(start.as_bytes()))
}

/// Removes the tokens from a request's cookies, and joins the rest into the one header that HTTP/1.1 allows.
pub fn take_own(headers: &mut HeaderMap, domain: &PreviewDomain) -> Vec<String> {
    let (start, mut tokens, mut others) = (format!("{}=", name(domain)), Vec::new(), Vec::new());
    for cookie in headers.get_all(header::COOKIE).iter().flat_map(parts) {
        match cookie.strip_prefix(start.as_bytes()) {
            Some(token) => tokens.push(String::from_utf8_lossy(token).into_owned()),
            None => others.push(cookie),
        }
    }
    match join(&others) {
        Some(others) => headers.insert(header::COOKIE, others),
        None => headers.remove(header::COOKIE),
    };
    tokens
}

/// Keeps a reply's cookies to its own host, and off the token's.
pub fn confine(headers: &mut HeaderMap, domain: &PreviewDomain) {
    let own = name(domain);
    let confined = headers.get_all(header::SET_COOKIE).iter().filter_map(|cookie| {
        let mut parts = parts(cookie);
        let pair = parts.next().filter(|pair| key(pair) != own.as_bytes())?;
        let attributes = parts.filter(|attribute| !key(attribute).eq_ignore_ascii_case(b"domain"));
        join(&[pair].into_iter().chain(attributes).collect::<Vec<_>>())
    });
    let confined: Vec<_> = confined.collect();
    headers.remove(header::SET_COOKIE);
    for cookie in confined {
        headers.append(header::SET_COOKIE, cookie);
    }
}

pub fn parts(value: &HeaderValue) -> impl Iterator<Item = &[u8]> {
    value.as_bytes().split(|byte| *byte == b';').map(<[u8]>::trim_ascii).filter(|part| !part.is_empty())
}

fn key(pair: &[u8]) -> &[u8] {
    pair.split(|byte| *byte == b'=').next().unwrap_or_default().trim_ascii()
}

fn join(parts: &[&[u8]]) -> Option<HeaderValue> {
    HeaderValue::from_bytes(&parts.join(&b"; "[..])).ok().filter(|value| !value.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_cookie_of_exactly_our_name_is_a_token() {
        let domain = PreviewDomain::unresolvable();
        for (line, expected) in
            [("a=1; NAME=x", true), ("last=NAME", false), ("NAME_seen=1", false), ("my_NAME=x", false)]
        {
            let mut headers = HeaderMap::new();
            headers.insert(header::COOKIE, HeaderValue::from_str(&line.replace("NAME", &name(&domain))).unwrap());
            assert_eq!(has_own(&headers, &domain), expected, "{line}");
            assert_eq!(take_own(&mut headers, &domain).len(), usize::from(expected), "{line}");
        }
    }
}
