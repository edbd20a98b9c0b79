//! Downloads from Hugging Face, kept in `~/.cache/bandwise`.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs, io};

use indicatif::{ProgressBar, ProgressStyle};
use tempfile::NamedTempFile;
use ureq::tls::{RootCerts, TlsConfig};

use crate::Result;

/// The path of a repository's file, which is downloaded the first time. `option` is the way for
/// the user to give a local file instead.
pub(crate) fn fetch(repository: &str, file: &str, option: &str) -> Result<PathBuf> {
    let home = env::home_dir().ok_or(format!("there is no home folder: give {option} FILE"))?;
    let folder = home.join(".cache/bandwise").join(repository);
    if !folder.join(file).exists() {
        let url = format!("https://huggingface.co/{repository}/resolve/main/{file}");
        eprintln!("Fetching {url}");
        download(&url, &folder, file)
            .map_err(|cause| format!("cannot fetch {url}: {cause}. {option} takes a local file"))?;
    }
    Ok(folder.join(file))
}

#[allow(deprecated, reason = "public files need no post-quantum secrecy, which `ring` lacks")]
fn download(url: &str, folder: &Path, file: &str) -> Result<()> {
    let tls = TlsConfig::builder()
        .unversioned_rustls_crypto_provider(rustls::crypto::ring::default_provider().into())
        .root_certs(RootCerts::PlatformVerifier);
    let request = ureq::get(url).config().tls_config(tls.build());
    let body = request.timeout_connect(Some(Duration::from_secs(30))).build().call()?.into_body();

    let style = ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes} {eta}")?;
    let bar = body.content_length().map_or_else(ProgressBar::no_length, ProgressBar::new);
    bar.set_style(style);
    fs::create_dir_all(folder)?;
    // The file gets its name only once it is whole.
    let mut partial = NamedTempFile::new_in(folder)?;
    io::copy(&mut bar.wrap_read(body.into_reader()), &mut partial)?;
    partial.persist(folder.join(file))?;
    bar.finish_and_clear();
    Ok(())
}
