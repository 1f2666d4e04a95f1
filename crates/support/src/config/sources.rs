use std::collections::BTreeMap;
use std::fs::File;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use kubemoor_core::printable;
use secrecy::SecretString;

use super::{Diagnostic, Place, text};

/// The largest file that is read: that of a Kubernetes Secret.
const MAX_FILE_BYTES: u64 = 1 << 20;
/// A file that is not a config at all would otherwise yield a complaint for each line.
const MAX_DIAGNOSTICS: usize = 20;
/// The limit on listed clusters, regions and the like, each of which costs a client, connections or a task.
const MAX_LISTED: usize = 256;

/// The process's variables, as a value so that tests need not change their own.
#[derive(Clone, Default)]
pub struct Environment {
    variables: BTreeMap<String, String>,
    /// A pod's files, in place of this machine's.
    files: Option<BTreeMap<PathBuf, Vec<u8>>>,
    /// Where relative paths begin. Empty: in the working directory.
    folder: PathBuf,
    /// Whether Kubemoor's config file gives the variables, and stands in for `--cloud-config`.
    is_from_config: bool,
}

impl Environment {
    pub fn of_process() -> Self {
        let lossy = |text: std::ffi::OsString| text.to_string_lossy().into_owned();
        std::env::vars_os().map(|(name, value)| (lossy(name), lossy(value))).collect()
    }

    /// Allows only these files to be read. Otherwise a config taken from a cluster could name a local file and have
    /// it sent to the config's URL.
    #[must_use]
    pub fn confined_to(self, files: BTreeMap<PathBuf, Vec<u8>>) -> Self {
        Self { files: Some(files), ..self }
    }

    /// The same files with other variables, and with relative paths that begin in `folder`.
    pub(crate) fn within(&self, folder: &Path, variables: BTreeMap<String, String>) -> Self {
        Self { variables, files: self.files.clone(), folder: self.folder.join(folder), is_from_config: true }
    }

    /// Whether a pod has a file mounted there.
    pub fn has_mounted(&self, path: &Path) -> bool {
        self.files.as_ref().is_some_and(|files| files.contains_key(path))
    }

    fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        let Some(files) = &self.files else { return read_bounded(path) };
        files.get(path).cloned().ok_or_else(|| io::Error::other("the pod has it from no Secret or ConfigMap"))
    }

    /// A secret is often put where its path belongs. So a path is shown only if it exists, or if it is one word of the
    /// command line, which every user of the machine can see.
    fn is_safe_to_show(&self, path: &Path, named_at: &Place) -> bool {
        let is_argument = !self.is_from_config
            && named_at.whole().is_some_and(|name| name.starts_with("--") || name == "FILE");
        (self.files.is_none() && path.exists())
            || (is_argument && !path.to_string_lossy().contains(char::is_whitespace))
    }

    /// The longest part of the path that does exist.
    fn nearest_folder<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        let exists = |folder: &&Path| match &self.files {
            Some(files) => files.keys().any(|file| file.starts_with(folder)),
            None => folder.is_dir(),
        };
        path.ancestors().skip(1).filter(|folder| folder.file_name().is_some()).find(exists)
    }

    /// Trimmed. An empty variable counts as unset.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.variables.get(name).map(|value| value.trim()).filter(|value| !value.is_empty())
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.variables.keys().map(String::as_str)
    }
}

impl<K: Into<String>, V: Into<String>> FromIterator<(K, V)> for Environment {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        Self {
            variables: pairs.into_iter().map(|(name, value)| (name.into(), value.into())).collect(),
            ..Self::default()
        }
    }
}

/// Gives access to files and variables while a configuration is read. It collects all errors and warnings, and
/// remembers the files so that a change to any of them can be noticed.
pub struct Sources {
    pub environment: Environment,
    files: WatchedFiles,
    errors: Vec<Diagnostic>,
    warnings: Vec<Diagnostic>,
    max_warnings: usize,
}

/// Files with a digest of what they held. Contents are compared, as a Secret's update swaps symlinks.
#[derive(Clone, Debug, Default)]
pub struct WatchedFiles(BTreeMap<PathBuf, u64>);

impl WatchedFiles {
    pub fn have_changed(&self) -> bool {
        self.0.iter().any(|(path, before)| !is_stream(path) && digest(&read_bounded(path)) != *before)
    }
}

/// A pipe, as from `<(…)` in a shell, can be read only once.
fn is_stream(path: &Path) -> bool {
    path.metadata().is_ok_and(|metadata| !metadata.is_file() && !metadata.is_dir())
}

fn read_bounded(path: &Path) -> io::Result<Vec<u8>> {
    bounded(File::open(path)?)
}

fn bounded(reader: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    reader.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn digest(content: &io::Result<Vec<u8>>) -> u64 {
    let mut hasher = DefaultHasher::new();
    content.as_ref().ok().hash(&mut hasher);
    hasher.finish()
}

impl Sources {
    pub fn new(environment: Environment) -> Self {
        Self {
            environment,
            files: Default::default(),
            errors: Default::default(),
            warnings: Default::default(),
            max_warnings: MAX_DIAGNOSTICS,
        }
    }

    /// Sets the limit on warnings, for input in which each warning is about a separate object.
    #[must_use]
    pub fn with_max_warnings(self, max_warnings: usize) -> Self {
        Self { max_warnings, ..self }
    }

    /// The text of a file, which the setting at `named_at` names.
    pub fn read(&mut self, path: &Path, named_at: &Place) -> Option<String> {
        let path = &self.environment.folder.join(path);
        let content = self.environment.read(path);
        self.files.0.insert(path.to_owned(), digest(&content));
        match content {
            Err(error) if !self.environment.is_safe_to_show(path, named_at) => {
                let folder = self
                    .environment
                    .nearest_folder(path)
                    .map(|folder| format!(" under {}", folder.display()));
                let message =
                    format!("cannot read the file that it names{}: {error}", folder.unwrap_or_default());
                let fix = "give the path of a file that is mounted and readable, and not the file's content";
                self.error(named_at, message, fix);
                None
            }
            content => self.decode(content, &Place::file(path), named_at),
        }
    }

    /// The text of standard input, which is called `place`.
    pub fn read_input(&mut self, place: &Place) -> Option<String> {
        self.decode(bounded(io::stdin()), place, place)
    }

    fn decode(&mut self, content: io::Result<Vec<u8>>, file: &Place, named_at: &Place) -> Option<String> {
        match content {
            Err(error) => {
                let message = format!("cannot read {file}: {error}");
                self.error(named_at, message, "check the path, and that the file is mounted and readable");
            }
            Ok(bytes) if bytes.len() as u64 > MAX_FILE_BYTES => {
                self.error(
                    file,
                    "the file is larger than 1 MiB",
                    format!("check that {named_at} names the right file"),
                );
            }
            Ok(bytes) => match text::decode(&bytes) {
                Ok(text) => return Some(text),
                Err(line) => self.error(
                    &file.at(line),
                    "this is neither UTF-8 nor UTF-16 with a byte order mark",
                    "save the file as UTF-8",
                ),
            },
        }
        None
    }

    /// The trimmed text of a file that holds one credential.
    pub fn read_secret(&mut self, path: &Path, named_at: &Place) -> Option<SecretString> {
        let text = self.read(path, named_at)?;
        let secret = text.trim();
        if secret.is_empty() || secret.contains(char::is_control) {
            let problem = if secret.is_empty() { "is empty" } else { "has more than one line" };
            self.error(
                named_at,
                format!("{} {problem}", path.display()),
                "put the credential in it, and nothing else",
            );
            return None;
        }
        Some(secret.into())
    }

    /// Whether an optional file exists. If it appears later, that counts as a change to the configuration.
    pub fn exists(&mut self, path: &Path) -> bool {
        let path = &self.environment.folder.join(path);
        let exists =
            self.environment.files.as_ref().map_or_else(|| path.exists(), |files| files.contains_key(path));
        if !exists {
            self.files.0.insert(path.to_owned(), digest(&Err(io::ErrorKind::NotFound.into())));
        }
        exists
    }

    /// Reports an error if more clusters, regions or the like are listed than can be served.
    pub fn expect_few(&mut self, place: &Place, count: usize, what: &str) -> Option<()> {
        if count > MAX_LISTED {
            self.error(place, format!("more than {MAX_LISTED} {what} are listed"), "list fewer");
        }
        (count <= MAX_LISTED).then_some(())
    }

    pub fn error(&mut self, place: &Place, message: impl Into<String>, fix: impl Into<String>) {
        note(
            &mut self.errors,
            MAX_DIAGNOSTICS,
            Diagnostic { place: place.clone(), message: message.into(), fix: fix.into() },
        );
    }

    pub fn warn(&mut self, place: &Place, message: impl Into<String>, fix: impl Into<String>) {
        note(
            &mut self.warnings,
            self.max_warnings,
            Diagnostic { place: place.clone(), message: message.into(), fix: fix.into() },
        );
    }

    /// Warns of a key that nothing reads, suggesting the known one that it resembles.
    pub fn warn_unknown<'a>(
        &mut self,
        place: &Place,
        what: &str,
        name: &str,
        known: impl IntoIterator<Item = &'a str>,
    ) {
        match super::closest(name, known) {
            Some(meant) => self.warn(
                place,
                format!("unknown {what} {name:?} is ignored"),
                format!("did you mean {meant:?}?"),
            ),
            // A stray line may be part of a secret, so the name is quoted only if it is a short, plain word.
            None if name.len() <= 40 && name.chars().all(|c| c.is_ascii_alphabetic() || "-_".contains(c)) => {
                self.warn(
                    place,
                    format!("unknown {what} {name:?} is ignored"),
                    "remove it, or check its spelling and place",
                );
            }
            None => self.warn(
                place,
                format!("an unknown {what} is ignored"),
                "remove it, or check its spelling and place",
            ),
        }
    }

    /// Merges in the files and diagnostics from reading a part of the configuration. Each diagnostic goes through
    /// `adjust`.
    pub fn absorb(&mut self, part: Self, adjust: impl Fn(Diagnostic) -> Diagnostic) {
        self.files.0.extend(part.files.0);
        for error in part.errors {
            note(&mut self.errors, MAX_DIAGNOSTICS, adjust(error));
        }
        for one in part.warnings {
            note(&mut self.warnings, self.max_warnings, adjust(one));
        }
    }

    pub fn has_errors(&self) -> bool {
        !self.errors.is_empty()
    }

    /// The errors, the warnings and the files.
    pub fn into_parts(self) -> (Vec<Diagnostic>, Vec<Diagnostic>, WatchedFiles) {
        (self.errors, self.warnings, self.files)
    }
}

fn note(list: &mut Vec<Diagnostic>, most: usize, Diagnostic { place, message, fix }: Diagnostic) {
    // Shorten the text now: no more is ever shown, and each diagnostic could otherwise hold most of a file.
    let diagnostic = Diagnostic { place, message: printable(&message), fix: printable(&fix) };
    if list.len() < most && !list.contains(&diagnostic) {
        list.push(diagnostic);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_changes_or_appears_is_noticed() {
        let dir = tempfile::tempdir().unwrap();
        let (token, optional) = (dir.path().join("token"), dir.path().join("optional"));
        for changed in [&token, &optional] {
            std::fs::write(&token, "a").unwrap();
            let mut sources = Sources::new(Environment::default());
            assert!(sources.read(&token, &Place::named("X")).is_some() && !sources.exists(&optional));
            let (_, _, files) = sources.into_parts();
            assert!(!files.have_changed());
            std::fs::write(changed, "b").unwrap();
            assert!(files.have_changed());
        }
    }

    #[test]
    fn an_endless_file_is_refused_at_the_limit() {
        let mut sources = Sources::new(Environment::default());
        assert_eq!(sources.read(Path::new("/dev/zero"), &Place::named("--cloud-config")), None);
        assert!(sources.into_parts().0[0].message.contains("larger than 1 MiB"));
    }
}
