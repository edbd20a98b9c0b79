//! Downloads from Hugging Face, kept in `~/.cache/bandwise`.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs, io};

use indicatif::{ProgressBar, ProgressStyle};
use tempfile::NamedTempFile;
use ureq::tls::{RootCerts, TlsConfig};

use crate::Result;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

/// Returns the local path of a repository's file, which is downloaded the first time. An error
/// names `option`, the command-line option that takes a local file instead.
pub(crate) fn fetch(repository: &str, file: &str, option: &str) -> Result<PathBuf> {
    let home = env::home_dir().ok_or(format!("there is no home folder: give {option} FILE"))?;
    let folder = home.join(".cache/bandwise").join(repository);
    let path = folder.join(file);
    if !path.exists() {
        let url = format!("https://huggingface.co/{repository}/resolve/main/{file}");
        eprintln!("Fetching {url}");
        download(&url, &folder, file)
            .map_err(|cause| format!("cannot fetch {url}: {cause}. {option} takes a local file"))?;
    }
    Ok(path)
}

fn download(url: &str, folder: &Path, file: &str) -> Result<()> {
    let config = ureq::get(url).config().tls_config(tls_config());
    let request = config.timeout_connect(Some(CONNECT_TIMEOUT)).build();
    let body = request.call()?.into_body();

    let bar = match body.content_length() {
        Some(bytes) => ProgressBar::new(bytes),
        None => ProgressBar::no_length(),
    };
    bar.set_style(ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes} {eta}")?);

    // The file gets its name only once it is whole.
    fs::create_dir_all(folder)?;
    let mut partial = NamedTempFile::new_in(folder)?;
    io::copy(&mut bar.wrap_read(body.into_reader()), &mut partial)?;
    partial.persist(folder.join(file))?;
    bar.finish_and_clear();
    Ok(())
}

#[allow(deprecated, reason = "public files need no post-quantum secrecy, which `ring` lacks")]
fn tls_config() -> TlsConfig {
    TlsConfig::builder()
        .unversioned_rustls_crypto_provider(rustls::crypto::ring::default_provider().into())
        .root_certs(RootCerts::PlatformVerifier)
        .build()
}
