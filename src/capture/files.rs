//! Files, links and directories. Each read gives `None` for a path that leads nowhere.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::ops::Deref;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use serde::{Deserialize, Serialize};

use super::{Captured, Key, Machine, ReadError, host_files, optional};
use crate::exec::host_root;
use crate::model::text;
use crate::os::files::{self, leads_nowhere};

/// Several times the size of a static xtables binary, which is the largest file that a check reads.
const LARGEST_FILE: u64 = 32 << 20;

/// A path in a fact. serde refuses a `PathBuf` that is not UTF-8.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SavedPath(OsString);

impl SavedPath {
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self(path.into().into())
    }
}

impl Deref for SavedPath {
    type Target = Path;

    fn deref(&self) -> &Path {
        Path::new(&self.0)
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct FileStatus {
    pub is_file: bool,
    pub is_directory: bool,
    pub device: u64,
    pub inode: u64,
}

impl FileStatus {
    pub fn is_same(self, other: Self) -> bool {
        self.device == other.device && self.inode == other.inode
    }
}

impl<'a> Key<'a> {
    pub fn about_path(kind: &'a str, path: &'a Path) -> Self {
        Self { kind, subject: path.as_os_str().as_bytes() }
    }
}

impl Machine<'_> {
    /// A whole file. It must hold no secret, since all of it goes into a capture.
    pub fn file(&self, path: impl AsRef<Path>) -> Captured<Option<Vec<u8>>> {
        let path = path.as_ref();
        optional(self.bytes(Key::about_path("file", path), |_| contents(path)), leads_nowhere)
    }

    /// What `keep` makes of a file, which is all that goes into a capture. `part` names that, as one word.
    pub fn file_part(
        &self,
        path: impl AsRef<Path>,
        part: &str,
        keep: impl Fn(&[u8]) -> Vec<u8>,
    ) -> Captured<Option<Vec<u8>>> {
        let path = path.as_ref();
        let kind = format!("file:{part}");
        let kept = self.bytes(Key::about_path(&kind, path), |_| Ok(keep(&contents(path)?)));
        optional(kept, leads_nowhere)
    }

    /// The same for a file under the host's root. A file that this caller may not read gives `None`
    /// too, and one that is not mounted an error.
    pub fn file_part_under(
        &self,
        root: &Path,
        path: impl AsRef<Path>,
        part: &str,
        keep: impl Fn(&[u8]) -> Vec<u8>,
    ) -> Captured<Option<Vec<u8>>> {
        let Some(path) = self.resolve(root, &path)? else {
            return host_files::require_shown(self, root, path).map(|()| None);
        };
        unless_forbidden(self.file_part(path, part, keep))
    }

    /// Where a path under another root ends, as the other reads take it. `None` also if it is forbidden.
    pub fn resolve(&self, root: &Path, path: impl AsRef<Path>) -> Captured<Option<SavedPath>> {
        let path = path.as_ref();
        let subject = [root, path].map(|part| part.as_os_str().as_bytes()).join(&0);
        self.fact(Key::about("resolve", &subject), |_| {
            Ok(host_root::resolve(root, path)?.map(SavedPath::new))
        })
    }

    /// Where a path ends, with every link followed.
    pub fn canonical(&self, path: &Path) -> Captured<Option<SavedPath>> {
        let end = self.fact(Key::about_path("canonical", path), |_| {
            path.canonicalize().map(SavedPath::new).map_err(refusal(path))
        });
        optional(end, leads_nowhere)
    }

    /// The status of the file that a path ends at.
    pub fn status(&self, path: impl AsRef<Path>) -> Captured<Option<FileStatus>> {
        let path = path.as_ref();
        let status = self.fact(Key::about_path("status", path), |_| {
            let file = path.metadata().map_err(refusal(path))?;
            Ok(FileStatus {
                is_file: file.is_file(),
                is_directory: file.is_dir(),
                device: file.dev(),
                inode: file.ino(),
            })
        });
        optional(status, leads_nowhere)
    }

    pub fn exists(&self, path: impl AsRef<Path>) -> Captured<bool> {
        Ok(self.status(path)?.is_some())
    }

    /// The paths of the regular files in a directory, sorted.
    pub fn files_in(&self, directory: &Path) -> Captured<Option<Vec<SavedPath>>> {
        let listing = self.fact(Key::about_path("files-in", directory), |_| {
            let mut paths = Vec::new();
            for entry in directory.read_dir().map_err(refusal(directory))? {
                let entry = entry.map_err(refusal(directory))?;
                if entry.file_type().is_ok_and(|kind| kind.is_file()) {
                    paths.push(entry.path());
                }
            }
            paths.sort_unstable();
            Ok(Vec::from_iter(paths.into_iter().map(SavedPath::new)))
        });
        optional(listing, leads_nowhere)
    }
}

impl AsRef<Path> for SavedPath {
    fn as_ref(&self) -> &Path {
        self
    }
}

/// Takes a path that this caller may not see for one that leads nowhere.
pub fn unless_forbidden<T>(reply: Captured<Option<T>>) -> Captured<Option<T>> {
    Ok(optional(reply, |errno| errno == Errno::EACCES)?.flatten())
}

/// For `map_err` in a read's closure.
pub(super) fn refusal(path: &Path) -> impl Fn(io::Error) -> ReadError {
    move |error| {
        let errno = Errno::try_from(error).unwrap_or(Errno::EIO);
        ReadError::refused(format!("reading {}", text::path(path)), errno)
    }
}

/// Opens a file in a read's closure, without waiting if it is a FIFO.
pub(super) fn open(path: &Path) -> Captured<File> {
    files::open(path).map(File::from).map_err(|errno| refusal(path)(errno.into()))
}

fn contents(path: &Path) -> Captured<Vec<u8>> {
    let mut bytes = Vec::new();
    open(path)?.take(LARGEST_FILE + 1).read_to_end(&mut bytes).map_err(refusal(path))?;
    if bytes.len() as u64 > LARGEST_FILE {
        let limit = format!("the limit of {LARGEST_FILE} bytes that the shim reads");
        return Err(ReadError::Failed(format!("{} is over {limit}", text::path(path))));
    }
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;
    use std::collections::HashMap;
    use std::ops::ControlFlow;

    use super::*;
    use crate::capture::{Fetch, Sink, Source};
    use crate::exec::Locator;
    use crate::proxy::Settings;

    /// Records replies of one part, or with `is_closed` only plays them.
    #[derive(Default)]
    struct Tape {
        replies: RefCell<HashMap<String, Captured<Vec<u8>>>>,
        is_closed: bool,
    }

    impl Source for Tape {
        fn read(&self, key: Key, fetch: Fetch, sink: Sink) -> Captured<()> {
            let mut replies = self.replies.borrow_mut();
            if !self.is_closed {
                let mut reply = Vec::new();
                let outcome = fetch(&mut |part| {
                    reply = part.into_owned();
                    ControlFlow::Continue(())
                });
                replies.insert(key.to_string(), outcome.map(|()| reply));
            }
            let reply = replies.get(&key.to_string());
            _ = sink(reply.ok_or(ReadError::NotCaptured(key.to_string()))?.clone()?.into());
            Ok(())
        }
    }

    fn on<T>(tape: &Tape, read: impl Fn(&Machine) -> T) -> T {
        let settings = Settings::from_environment(&[c"iptables-shim"]).unwrap();
        read(&Machine::new(tape, &settings, &Locator::new(&settings.search)))
    }

    #[test]
    fn a_record_tells_an_absent_file_from_one_that_it_lacks() {
        let directory = tempfile::tempdir().unwrap();
        let [present, absent, unread] = ["a", "b", "c"].map(|name| directory.path().join(name));
        std::fs::write(&present, "text").unwrap();
        let read = |machine: &Machine| [&present, &absent].map(|path| machine.file(path));
        let mut tape = Tape::default();
        let expected = [Ok(Some(b"text".to_vec())), Ok(None)];
        assert_eq!(on(&tape, read), expected);

        tape.is_closed = true;
        std::fs::rename(&present, &absent).unwrap();
        assert_eq!(on(&tape, read), expected);
        let lacking = on(&tape, |machine| machine.file(&unread));
        assert!(matches!(lacking, Err(ReadError::NotCaptured(_))), "{lacking:?}");
    }

    #[test]
    fn only_the_kept_part_of_a_file_reaches_the_source() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "public secret").unwrap();
        let tape = Tape::default();
        on(&tape, |machine| machine.file_part(&file, "start", |text| text[..6].into())).unwrap();
        assert_eq!(Vec::from_iter(tape.replies.take().into_values()), [Ok(b"public".to_vec())]);
    }
}
