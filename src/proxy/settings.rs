//! The environment, read once.

use std::ffi::{CStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use super::{Error, invocation};
use crate::exec::SearchSettings;
use crate::exec::mounted::{self, Mounted};
use crate::model::{Backend, text};
use crate::os::sys;

const HEEDED_WHEN_ELEVATED: [&str; 2] = ["IPTABLES_MODE", "IPTABLES_SHIM_DEBUG"];

#[derive(Clone, Debug)]
pub struct Settings {
    pub forced: Option<Backend>,
    pub search: SearchSettings,
    pub state_dir: Option<PathBuf>,
    pub debug: bool,
    pub pin: bool,
}

impl Settings {
    pub fn from_environment(arguments: &[&CStr]) -> Result<Self, Error> {
        Self::of_this_process(arguments, |name| std::env::var_os(name))
    }

    /// For a call that names its backend. The image may use `IPTABLES_MODE` for values of its own.
    pub fn without_mode(arguments: &[&CStr]) -> Result<Self, Error> {
        let variable = |name: &str| std::env::var_os(name).filter(|_| name != "IPTABLES_MODE");
        Self::of_this_process(arguments, variable)
    }

    fn of_this_process(
        arguments: &[&CStr],
        variable: impl Fn(&str) -> Option<OsString>,
    ) -> Result<Self, Error> {
        let mounted = mounted::find().unwrap_or_default();
        let mut settings = Self::read(variable, sys::is_elevated(), mounted)?;
        settings.search.called_link = invocation::called_link(arguments);
        Ok(settings)
    }

    /// What a shim with these variables would read, where nothing is mounted.
    #[cfg(feature = "cli")]
    pub fn from_variables(variable: impl Fn(&str) -> Option<OsString>) -> Result<Self, Error> {
        Self::read(variable, false, Mounted::default())
    }

    /// What is `mounted` sets the defaults.
    fn read(
        variable: impl Fn(&str) -> Option<OsString>,
        elevated: bool,
        mounted: Mounted,
    ) -> Result<Self, Error> {
        // A caller must not steer privileges that it lacks to files of its own choice.
        let is_heeded = |name: &str| !elevated || HEEDED_WHEN_ELEVATED.contains(&name);
        let value = |name: &str| variable(name).filter(|_| is_heeded(name)).unwrap_or_default();
        let quoted = |name: &str| text::printable(value(name).as_bytes());
        let invalid = |name, expected| Error::Setting { name, value: quoted(name), expected };
        let word = |name: &str| value(name).to_string_lossy().trim().to_ascii_lowercase();
        let switch = |name: &'static str| match word(name).as_str() {
            "" | "0" | "false" | "no" | "off" => Ok(false),
            "1" | "true" | "yes" | "on" => Ok(true),
            _ => Err(invalid(name, "1 or 0")),
        };
        let directory = |name: &str| {
            let path = Some(value(name)).filter(|path| !path.is_empty())?;
            // Without a trailing slash, which would make the kernel follow a final symlink.
            Some(PathBuf::from(path).components().collect())
        };
        let mode = word("IPTABLES_MODE");
        let forced = Backend::from_typed(&mode);
        if forced.is_none() && !matches!(mode.as_str(), "" | "auto") {
            return Err(invalid("IPTABLES_MODE", "legacy, nft or auto"));
        }
        let asks_for_host = match word("IPTABLES_SHIM_PREFER").as_str() {
            "" => mounted.host && !mounted.image,
            "image" => false,
            "host" => true,
            _ => return Err(invalid("IPTABLES_SHIM_PREFER", "image or host")),
        };
        // An elevated shim runs nothing that its caller could have supplied.
        let prefers_host = asks_for_host && !elevated;
        let mounted_root = || mounted.host.then(|| mounted::HOST.into());
        let search = SearchSettings {
            host_root: directory("IPTABLES_SHIM_HOST_ROOT").or_else(mounted_root),
            bin_dir: directory("IPTABLES_SHIM_BIN_DIR"),
            prefers_host,
            is_injected: mounted.image,
            elevated,
            called_link: None,
        };
        let debug = switch("IPTABLES_SHIM_DEBUG")?;
        let pin = switch("IPTABLES_SHIM_PIN")? && !prefers_host;
        Ok(Self { forced, search, state_dir: directory("IPTABLES_SHIM_STATE_DIR"), debug, pin })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(name: &str, value: &str) -> Result<Settings, Error> {
        Settings::read(|asked| (asked == name).then(|| value.into()), false, Mounted::default())
    }

    #[test]
    fn the_mode_is_read_as_people_type_it() {
        for (values, backend) in [
            (&["legacy", "LEGACY", " legacy\r\n", "iptables-legacy"][..], Some(Backend::Legacy)),
            (&["nft", "NFT", "nf_tables", "nftables", "iptables-nft"], Some(Backend::Nft)),
            (&["", " ", "auto", "Auto"], None),
        ] {
            for value in values {
                assert_eq!(with("IPTABLES_MODE", value).unwrap().forced, backend, "{value:?}");
            }
        }
    }

    #[test]
    fn a_bad_value_is_quoted_with_its_variable() {
        for name in
            ["IPTABLES_MODE", "IPTABLES_SHIM_DEBUG", "IPTABLES_SHIM_PIN", "IPTABLES_SHIM_PREFER"]
        {
            let error = with(name, "May\nbe").unwrap_err();
            assert_eq!(error.status(), 2);
            assert!(error.to_string().starts_with(&format!(r#"{name} is "May\nbe""#)), "{error}");
        }
    }

    #[test]
    fn an_elevated_shim_ignores_whatever_it_does_not_heed() {
        let variable = |name: &str| (!HEEDED_WHEN_ELEVATED.contains(&name)).then(|| "/x".into());
        let settings = Settings::read(variable, true, Mounted::default()).unwrap();
        assert_eq!(settings.search.host_root, None);
        assert_eq!(settings.search.bin_dir, None);
        assert_eq!(settings.state_dir, None);
        assert!(!settings.search.prefers_host && !settings.pin);
    }
}
