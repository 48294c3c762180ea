//! `iptables-shim-runc` and `iptables-shim-crun`: edit the bundle, and become the real runtime.
//!
//! Every container on the node starts through this, so it fails open: after any fault, a panic or a
//! hang included, the runtime gets the bundle as the engine wrote it.

use std::ffi::{CStr, CString, OsStr};
use std::fmt::Display;
use std::fs::File;
use std::io::{ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::mpsc;
use std::time::{Duration, SystemTime};
use std::{panic, thread};

use nix::unistd::{execv, getegid, geteuid, getgid, getuid};

use super::arguments::Arguments;
use super::{Bundle, Error, Reason, Verdict, injection, judge, record};
use crate::exec::Locator;
use crate::model::text;
use crate::os::{self, sys};
use crate::proxy::{Host, Settings};

/// Half of what kubelet allows a runtime. A node that is merely slow, as at its boot, must not reach it.
const TIME_LIMIT: Duration = Duration::from_secs(60);
const NOT_EXECUTABLE: u8 = 126;
const NOT_FOUND: u8 = 127;

/// What came of looking at a bundle.
#[derive(Default)]
struct Outcome {
    /// The bundle with other mounts, not yet written.
    edited: Option<Bundle>,
    obstacle: Option<Reason>,
    fault: Option<String>,
}

/// Returns, with an exit status, only if the real runtime cannot be run.
pub fn run(words: &[&CStr]) -> u8 {
    if getuid() != geteuid() || getgid() != getegid() {
        os::say(&"a set-uid or set-gid shim does not run a container runtime");
        return NOT_EXECUTABLE;
    }
    let arguments = Arguments::parse(words.iter().skip(1).map(|word| word.to_bytes()));
    let fail = |message: &dyn Display, status| {
        log_to_file(&arguments, "error", message);
        os::say(message);
        status
    };
    let first_word = Path::new(OsStr::from_bytes(words[0].to_bytes()));
    let runtime = match record::real_runtime(sys::exec_path().unwrap_or(first_word)) {
        Ok(runtime) => runtime,
        Err(error) => return fail(&error, NOT_FOUND),
    };
    if arguments.creates {
        if let Some(fault) = &runtime.fault {
            warn(&arguments, &format_args!("{fault}; running {}", text::path(&runtime.path)));
        }
        edit_bundle(&arguments);
    }
    // A path that the kernel has resolved holds no NUL.
    let file = CString::new(runtime.path.as_os_str().as_bytes()).unwrap_or_default();
    let Err(errno) = execv(&file, &[&[file.as_c_str()], &words[1..]].concat());
    fail(&format!("cannot run {}: {}", text::path(&runtime.path), errno.desc()), NOT_EXECUTABLE)
}

fn edit_bundle(arguments: &Arguments) {
    // crun resolves `--config` before it enters the bundle.
    let config = arguments.config.clone().unwrap_or(arguments.bundle.join("config.json"));
    let outcome = match Bundle::read_in(&arguments.bundle, &config) {
        Ok(bundle) if !bundle.mentions_net_admin() => return,
        Ok(bundle) => guarded(TIME_LIMIT, || examine(bundle)),
        // The runtime says so itself, unless it was only asked for help.
        Err(Error::File(_, error)) if error.kind() == ErrorKind::NotFound => return,
        Err(error) => Outcome::left_alone_after(&error),
    };
    if let Some(Err(error)) = outcome.edited.as_ref().map(Bundle::write) {
        warn(arguments, &format_args!("the container is left alone: {error}"));
    }
    if let Some(fault) = outcome.fault {
        warn(arguments, &fault);
    }
    // This is no fault, so it never goes to stderr, which the container inherits.
    if let Some(reason) = outcome.obstacle {
        log_to_file(arguments, "info", &format_args!("the container is left alone: {reason}"));
    }
}

impl Outcome {
    fn left_alone_after(fault: &dyn Display) -> Self {
        Self { fault: Some(format!("the container is left alone: {fault}")), ..Self::default() }
    }
}

/// Runs `work` in a thread, which the exec ends if it has panicked or is still waiting for something.
fn guarded(limit: Duration, work: impl FnOnce() -> Outcome + Send + 'static) -> Outcome {
    const NAME: &str = "examine";
    let (sender, receiver) = mpsc::channel();
    let on_panic = sender.clone();
    let usual_hook = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        if thread::current().name() != Some(NAME) {
            return usual_hook(panic);
        }
        _ = on_panic
            .send(Outcome::left_alone_after(&text::printable(panic.to_string().as_bytes())));
        // In a release, a return from this hook would abort the process.
        while cfg!(panic = "abort") {
            thread::park();
        }
    }));
    if let Err(error) =
        thread::Builder::new().name(NAME.into()).spawn(move || _ = sender.send(work()))
    {
        return Outcome::left_alone_after(&error);
    }
    let too_slow = |_| Outcome::left_alone_after(&"examining it took too long");
    receiver.recv_timeout(limit).unwrap_or_else(too_slow)
}

fn examine(mut bundle: Bundle) -> Outcome {
    let was_edited = match injection::remove(&mut bundle) {
        Ok(was_edited) => was_edited,
        Err(error) => return Outcome::left_alone_after(&error),
    };
    let outcome = inject(&bundle).unwrap_or_else(|error| Outcome::left_alone_after(&error));
    Outcome { edited: outcome.edited.or(was_edited.then_some(bundle)), ..outcome }
}

fn inject(bundle: &Bundle) -> Result<Outcome, Error> {
    let container = bundle.container()?;
    // The engine's own variables, such as IPTABLES_MODE, do not reach the shim in the container.
    let hosts_root = |name: &str| (name == "IPTABLES_SHIM_HOST_ROOT").then(|| "/".into());
    let settings = Settings::from_variables(hosts_root)?;
    let locator = Locator::new(&settings.search);
    let host = Host::new(&settings, &locator);
    Ok(match judge(&container, &host)? {
        Verdict::LeaveAlone(reason) => {
            Outcome { obstacle: Some(reason).filter(Reason::is_obstacle), ..Outcome::default() }
        }
        Verdict::Inject(injection) => {
            let mut edited = bundle.clone();
            let fault = injection.add_to(&mut edited, &container, &host)?;
            let fault = fault.map(|fault| format!("the container lacks the host's lock: {fault}"));
            Outcome { edited: Some(edited), obstacle: None, fault }
        }
    })
}

/// Writes to the runtime's log, which is stderr unless the engine has named a file.
fn warn(arguments: &Arguments, message: &dyn Display) {
    if !log_to_file(arguments, "warning", message) {
        os::say(message);
    }
}

/// Appends a line in the runtime's format, and returns whether it could. containerd takes the last
/// line of level `error` for the cause of a failed start.
fn log_to_file(arguments: &Arguments, level: &str, message: &dyn Display) -> bool {
    let Some(path) = &arguments.log else { return false };
    let time = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
    let message = format!("iptables-shim: {message}");
    let line = if arguments.logs_json {
        serde_json::json!({ "level": level, "msg": message, "time": time }).to_string() + "\n"
    } else {
        format!("time={time:?} level={level} msg={message:?}\n")
    };
    let mut is_written = false;
    sys::without_write_signals(|| {
        let file = File::options().append(true).create(true).mode(0o644).open(path);
        is_written = file.and_then(|mut file| file.write_all(line.as_bytes())).is_ok();
    });
    is_written
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hang_or_a_panic_leaves_the_container_alone() {
        let hang = || loop {
            thread::park();
        };
        let fault = guarded(Duration::from_millis(1), hang).fault.unwrap();
        assert!(fault.contains("took too long"), "{fault}");
        let fault = guarded(TIME_LIMIT, || panic!("a bug")).fault.unwrap();
        assert!(fault.contains("a bug"), "{fault}");
    }
}
