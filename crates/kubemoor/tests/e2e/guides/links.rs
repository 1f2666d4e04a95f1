//! Every link of the manual leads to a file, and to a heading in it.

use std::path::{Path, PathBuf};

use super::*;

fn pages(path: &Path) -> Vec<PathBuf> {
    match path.read_dir() {
        Ok(entries) => entries.flat_map(|entry| pages(&entry.unwrap().path())).collect(),
        Err(_) => {
            Vec::from_iter(path.extension().is_some_and(|ending| ending == "md").then(|| path.to_owned()))
        }
    }
}

/// As GitHub makes them from the headings.
fn anchors(page: &Path) -> Vec<String> {
    let text = std::fs::read_to_string(page).unwrap();
    let headings = text
        .lines()
        .filter_map(|line| line.strip_prefix('#'))
        .map(|rest| rest.trim_start_matches('#').trim());
    let is_kept = |letter: &char| letter.is_alphanumeric() || "-_".contains(*letter);
    headings
        .map(|heading| heading.to_lowercase().replace(' ', "-").chars().filter(is_kept).collect())
        .collect()
}

#[test]
fn every_link_leads_somewhere() {
    let (mut broken, mut count) = (Vec::new(), 0);
    for page in ["README.md", "CHANGELOG.md", "CONTRIBUTING.md", "docs"]
        .into_iter()
        .flat_map(|top| pages(&in_checkout(top)))
    {
        let text = std::fs::read_to_string(&page).unwrap();
        let links = text.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
        for link in links.filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.parent().unwrap().join(file) };
            if !target.exists() || !(anchor.is_empty() || anchors(&target).iter().any(|one| one == anchor)) {
                broken.push(format!("{}: {link}", page.display()));
            }
            count += 1;
        }
    }
    assert!(count > 100 && broken.is_empty(), "of {count} links: {broken:#?}");
}
