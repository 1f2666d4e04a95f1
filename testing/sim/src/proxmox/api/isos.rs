//! ISO images, which are uploaded in a multipart form.

use serde_json::{Value, json};

use super::call::Call;
use super::error::Error;
use super::tasks;
use crate::http::Query;
use crate::proxmox::Cluster;
use crate::proxmox::task::Work;

/// The text fields of a form, and its file. Proxmox reads no field after the file.
pub(super) fn parse_form(boundary: &str, body: &[u8]) -> Option<(Query, Vec<u8>)> {
    let (boundary, mut fields) = (regex::escape(boundary), Vec::new());
    let part = format!(
        r#"(?s-u)\A--{boundary}\r\nContent-Disposition: form-data; name="(\w+)"(?:; filename="([^"]+)"\r\n(?i:Content-Type): [^\r]+)?\r\n\r\n(.*?)\r\n--{boundary}"#
    );
    let (part, mut rest) = (regex::bytes::Regex::new(&part).ok()?, body);
    loop {
        let found = part.captures(rest)?;
        let text = |at| String::from_utf8_lossy(&found[at]).into_owned();
        if found.get(2).is_some() {
            fields.push((text(1), text(2)));
            return Some((fields.into_iter().collect(), found[3].to_vec()));
        }
        fields.push((text(1), text(3)));
        rest = &rest[found.get(3)?.end() + 2..];
    }
}

pub(super) fn upload(cluster: &mut Cluster, call: &Call) -> Result<Value, Error> {
    call.relay(cluster)?;
    call.accept(&["content", "filename"])?;
    let (host, storage) = (call.path.get("node").to_owned(), call.path.get("storage"));
    call.require(cluster, &format!("/storage/{storage}"), &["Datastore.AllocateTemplate"])?;
    let content = call.required("content")?;
    if !cluster.activate(&host, storage)?.content.iter().any(|kind| kind == content) {
        return Err(Error::died(&format!("storage '{storage}' does not support '{content}' content")));
    }
    let (key, file) = ((host, format!("{storage}:iso/{}", call.required("filename")?)), call.file.clone());
    let work = Work::new(move |cluster| {
        cluster.isos.insert(key.clone(), file.clone());
        Ok(())
    });
    Ok(tasks::start(cluster, call, "imgcopy", "", work))
}

pub(super) fn list(cluster: &Cluster, call: &Call) -> Result<Value, Error> {
    call.relay(cluster)?;
    let (host, storage) = (call.path.get("node"), call.path.get("storage"));
    call.require(cluster, &format!("/storage/{storage}"), &["Datastore.Audit", "Datastore.AllocateSpace"])?;
    let here =
        cluster.isos.iter().filter(|((own, id), _)| own == host && id.split(':').next() == Some(storage));
    Ok(here
        .map(|((_, id), file)| json!({"volid": id, "content": "iso", "format": "iso", "size": file.len()}))
        .collect())
}

pub(super) fn delete(cluster: &mut Cluster, call: &Call) -> Result<Value, Error> {
    call.require(cluster, &format!("/storage/{}", call.path.get("storage")), &["Datastore.Allocate"])?;
    let key = (call.path.get("node").to_owned(), call.path.get("volume").to_owned());
    let work = Work::new(move |cluster| {
        cluster.isos.remove(&key);
        Ok(())
    });
    Ok(tasks::start(cluster, call, "imgdel", call.path.get("storage"), work))
}
