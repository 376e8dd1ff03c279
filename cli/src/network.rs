//! The operator's flags for what lies beyond the proxy. Errors never quote a URL, which may hold a password.

use std::path::PathBuf;

use anyhow::{Context, bail, ensure};
use clap::Args;
use pinfold_client::document;
use pinfold_domain::policy::{Host, PackageKind, PackageSource, Request};
use pinfold_fleet::Network;
use pinfold_outbound::{Config, Outbound, Upstream};
use url::Url;

use crate::keys::FILE_BYTES;

#[derive(Clone, Default, Args)]
pub struct NetworkOptions {
    /// Reach NAME:PORT at a fixed address, which may be private. Policies must still allow it. Repeatable
    #[arg(long, env = "PINFOLD_UPSTREAM", value_name = "NAME:PORT=HOST:PORT", value_delimiter = ',')]
    upstream: Vec<String>,
    /// Trust the CAs in this PEM file for upstreams, beside the system's. Repeatable
    #[arg(long, env = "PINFOLD_UPSTREAM_CA", value_name = "FILE", value_delimiter = ',')]
    upstream_ca: Vec<PathBuf>,
    /// Go out through this HTTP proxy. Prefer the variable if it holds a password
    #[arg(long, env = "PINFOLD_UPSTREAM_PROXY", value_name = "URL", hide_env_values = true)]
    upstream_proxy: Option<String>,
    /// A source that the `packages` preset may read; KIND is pip, npm, apt or download. Repeatable
    #[arg(
        long,
        env = "PINFOLD_PACKAGE_SOURCE",
        value_name = "KIND=URL",
        value_delimiter = ',',
        hide_env_values = true
    )]
    package_source: Vec<String>,
    /// The same, for a source at a private address. Repeatable
    #[arg(long, env = "PINFOLD_PRIVATE_PACKAGE_SOURCE", value_name = "KIND=URL", value_delimiter = ',')]
    #[arg(hide_env_values = true)]
    private_package_source: Vec<String>,
}

impl NetworkOptions {
    /// Reads the files and checks everything as a worker will, so that a mistake stops the start.
    pub fn resolve(&self) -> anyhow::Result<Network> {
        let mut upstreams: Vec<Upstream> = Vec::new();
        for text in given(&self.upstream) {
            let new =
                upstream(text).context("--upstream takes NAME:PORT=HOST:PORT, such as db.corp:5432=10.0.0.7:5432")?;
            let repeated = upstreams.iter().any(|old| (&old.host, old.port) == (&new.host, new.port));
            ensure!(!repeated, "--upstream names {}:{} twice; give it one address", new.host, new.port);
            upstreams.push(new);
        }
        let mut roots = Vec::new();
        for file in self.upstream_ca.iter().filter(|file| !file.as_os_str().is_empty()) {
            let name = || format!("--upstream-ca {}", file.display());
            let pem = document::read_text(file, "certificate", FILE_BYTES)
                .with_context(|| format!("could not read {} as PEM", name()))?;
            let pem = certificates_in(&pem).with_context(|| format!("{} holds no PEM certificate", name()))?;
            roots.push(pem);
        }
        let mut sources = Vec::new();
        for (texts, flag, private) in [
            (&self.package_source, "--package-source", false),
            (&self.private_package_source, "--private-package-source", true),
        ] {
            for text in given(texts) {
                sources.push(package_source(text, private).with_context(|| format!("{flag} takes KIND=URL"))?);
            }
        }
        let proxy = self.upstream_proxy.clone().filter(|url| !url.is_empty());
        if !(upstreams.is_empty() && roots.is_empty() && proxy.is_none()) {
            let (upstreams, extra_roots_pem, proxy) = (upstreams.clone(), roots.clone(), proxy.clone());
            Outbound::new(Config { upstreams, extra_roots_pem, proxy, ..Config::default() })
                .context("--upstream, --upstream-ca or --upstream-proxy is not accepted")?;
        }
        let on_the_wire = |Upstream { host, port, address }| pinfold_fleet::Upstream {
            host: host.to_string(),
            port: port.into(),
            address,
        };
        Ok(Network {
            upstreams: upstreams.into_iter().map(on_the_wire).collect(),
            upstream_ca_pem: roots,
            upstream_proxy: proxy,
            package_sources: sources.into(),
        })
    }
}

impl std::fmt::Debug for NetworkOptions {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("NetworkOptions").finish_non_exhaustive()
    }
}

/// A variable that is set but empty gives nothing.
fn given(values: &[String]) -> impl Iterator<Item = &str> {
    values.iter().map(|value| value.trim()).filter(|value| !value.is_empty())
}

fn upstream(text: &str) -> anyhow::Result<Upstream> {
    let endpoint = |text: &str| {
        let (host, port) = text.rsplit_once(':').context("a port is missing")?;
        let port = port.parse().ok().filter(|port| *port != 0u16).context("a port must be from 1 to 65535")?;
        anyhow::Ok((host.to_owned(), port))
    };
    ensure!(!text.contains(['@', '/']), "it holds a URL");
    let (name, address) = text.split_once('=').context("the `=` is missing")?;
    let ((host, port), _) = (endpoint(name)?, endpoint(address)?);
    let host: Host = host.parse().with_context(|| format!("`{host}` is not one exact host"))?;
    Ok(Upstream { host, port, address: address.to_owned() })
}

/// Only the certificates, because the file may hold a private key too and workers get what this returns.
fn certificates_in(pem: &str) -> Option<String> {
    const BEGIN: &str = "-----BEGIN CERTIFICATE-----";
    const END: &str = "-----END CERTIFICATE-----";
    let bodies = pem.split(BEGIN).skip(1).map(|rest| Some(format!("{BEGIN}{}{END}\n", rest.split_once(END)?.0)));
    bodies.collect::<Option<String>>().filter(|certificates| !certificates.is_empty())
}

fn package_source(text: &str, private: bool) -> anyhow::Result<PackageSource> {
    let (kind, url) = text.split_once('=').context("the `=` is missing")?;
    let kind: PackageKind = kind.parse().ok().context("KIND must be pip, npm, apt or download")?;
    let url = Url::parse(url).with_context(|| format!("the {kind} URL is not valid"))?;
    check_source_url(&url).with_context(|| format!("the {kind} URL is not accepted"))?;
    Ok(PackageSource { kind, url: url.into(), private })
}

pub fn check_source_url(url: &Url) -> anyhow::Result<()> {
    ensure!(matches!(url.scheme(), "http" | "https"), "it must start with http:// or https://");
    if !url.username().is_empty() || url.password().is_some() {
        bail!("it holds credentials, which sandboxes would see; keep them in a secret that a policy rule names");
    }
    ensure!(url.query().is_none() && url.fragment().is_none(), "it must have no query or fragment");
    Request::from_url("GET", url.as_str())?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[derive(Parser)]
    struct Flags {
        #[command(flatten)]
        network: NetworkOptions,
    }

    fn resolve(line: &str) -> anyhow::Result<Network> {
        Flags::parse_from(["pinfold"].into_iter().chain(line.split(' '))).network.resolve()
    }

    #[test]
    fn flags_repeat_and_take_lists() {
        let network = resolve(
            "--upstream API.test:443=127.0.0.1:9,db.test:5432=[::1]:9 --package-source pip=https://pip.test/simple \
             --private-package-source apt=http://apt.test:3142/debian",
        )
        .unwrap();
        let upstreams: Vec<_> = network.upstreams.iter().map(|one| (&*one.host, one.port, &*one.address)).collect();
        assert_eq!(upstreams, [("api.test", 443, "127.0.0.1:9"), ("db.test", 5432, "[::1]:9")]);
        let sources: Vec<_> = network.package_sources.iter().map(|one| (&*one.url, one.private)).collect();
        assert_eq!(sources, [("https://pip.test/simple", false), ("http://apt.test:3142/debian", true)]);
    }

    #[test]
    fn a_mistake_is_explained_without_quoting_a_password() {
        for (line, expected) in [
            ("--upstream a.test=127.0.0.1:9", "a port is missing"),
            ("--upstream a.test:0=127.0.0.1:9", "from 1 to 65535"),
            ("--upstream *.test:1=127.0.0.1:9", "not one exact host"),
            ("--upstream a.test:1=u:hunter2@b.test:9", "holds a URL"),
            ("--upstream a.test:1=b.test:1 --upstream A.test:1=b.test:2", "twice"),
            ("--upstream-ca /no/such/file", "could not read --upstream-ca /no/such/file"),
            ("--upstream-ca /dev/null", "holds no PEM certificate"),
            ("--upstream-proxy socks5://u:hunter2@proxy.test", "must be given as http://"),
            ("--package-source https://u:hunter2@a.test/?x=1", "KIND must be"),
            ("--package-source pip=https://u:hunter2@a.test/", "holds credentials"),
            ("--private-package-source npm=file:///srv", "must start with http"),
        ] {
            let message = format!("{:#}", resolve(line).err().unwrap());
            assert!(message.contains(expected) && !message.contains("hunter2"), "{line}: {message}");
        }
    }

    #[test]
    fn a_private_key_beside_a_certificate_is_left_out() {
        let certificate = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n";
        let file = format!("-----BEGIN PRIVATE KEY-----\nBBBB\n-----END PRIVATE KEY-----\n{certificate}");
        assert_eq!(certificates_in(&file).as_deref(), Some(certificate));
    }
}
