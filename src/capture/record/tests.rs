use std::ops::ControlFlow;
use std::path::Path;

use serde_json::{Value, json};

use super::*;
use crate::capture::Machine;
use crate::exec::Locator;
use crate::proxy::Settings;

fn on<T>(record: &Record, read: impl Fn(&Machine) -> T) -> T {
    let settings = Settings::from_environment(&[c"iptables-shim"]).unwrap();
    read(&Machine::new(record, &settings, &Locator::new(&settings.search)))
}

fn saved(record: &Record) -> Vec<u8> {
    let mut file = Vec::new();
    record.save(&mut file).unwrap();
    file
}

fn reloaded(record: &Record) -> Record {
    Record::load(&saved(record)[..]).unwrap()
}

/// Why an archive is refused whose manifest has been edited, and whose index claims this length.
fn refusal(edit: impl Fn(&mut Value), index_length: u64) -> String {
    let mut manifest = serde_json::to_value(manifest::Manifest::new(false)).unwrap();
    edit(&mut manifest);
    let manifest = manifest.to_string();
    let mut archive = tar::Builder::new(Vec::new());
    let mut header = tar::Header::new_ustar();
    header.set_size(manifest.len() as u64);
    archive.append_data(&mut header, "manifest.json", manifest.as_bytes()).unwrap();
    header.set_size(index_length);
    archive.append_data(&mut header, "index.json", &b"[]"[..]).unwrap();
    Record::unpack(&archive.into_inner().unwrap()[..]).err().unwrap().to_string()
}

#[test]
fn an_absent_file_is_told_from_one_that_the_capture_lacks() {
    let directory = tempfile::tempdir().unwrap();
    let [present, absent, unread] = ["a", "b", "c"].map(|name| directory.path().join(name));
    std::fs::write(&present, "text").unwrap();
    let read = |machine: &Machine| [&present, &absent].map(|path| machine.file(path));
    let record = Record::begin(false);
    let expected = [Ok(Some(b"text".to_vec())), Ok(None)];
    assert_eq!(on(&record, read), expected);

    let record = reloaded(&record);
    std::fs::rename(&present, &absent).unwrap();
    assert_eq!(on(&record, read), expected);
    let lacking = on(&record, |machine| machine.file(&unread));
    assert!(matches!(lacking, Err(ReadError::NotCaptured(_))), "{lacking:?}");
}

#[test]
fn only_the_kept_part_of_a_file_is_saved() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "public secret").unwrap();
    let record = Record::begin(false);
    on(&record, |machine| machine.file_part(&file, "start", |text| text[..6].into())).unwrap();
    let mut tar = Vec::new();
    record.pack(&mut tar).unwrap();
    let text = String::from_utf8_lossy(&tar);
    assert!(text.contains("public") && !text.contains("secret"));
}

#[test]
fn a_reply_that_was_broken_off_does_not_pass_for_a_whole_one() {
    let read = |record: &Record, flow: ControlFlow<()>| {
        let fetch: Fetch = &mut |sink| {
            _ = [b"1", b"2"].into_iter().try_for_each(|part| sink(Cow::Borrowed(part)));
            Ok(())
        };
        record.read(Key::new("list"), fetch, &mut |_| flow)
    };
    let record = Record::begin(false);
    read(&record, ControlFlow::Break(())).unwrap();
    let record = reloaded(&record);
    assert_eq!(read(&record, ControlFlow::Break(())), Ok(()));
    let whole = read(&record, ControlFlow::Continue(()));
    assert_eq!(whole, Err(ReadError::NotCaptured("all of list".into())));
}

#[test]
fn a_strangers_text_cannot_start_a_line_or_drive_the_terminal() {
    let hostile = "a\nreboot\x1b[2J";
    let escaped = r"a\nreboot\u{1b}[2J";
    let read = |machine: &Machine| {
        let fact = machine.fact(Key::new("fact"), |_| Ok(json!({"list": [hostile, r"a\xe9"]})));
        let error = machine.bytes(Key::new("error"), |_| Err(ReadError::Failed(hostile.into())));
        (fact.unwrap(), error.unwrap_err().to_string())
    };
    let record = Record::begin(false);
    on(&record, read);
    let expected = (json!({"list": [escaped, r"a\xe9"]}), escaped.into());
    assert_eq!(on(&reloaded(&record), read), expected);
}

#[test]
fn a_file_that_is_cut_or_changed_anywhere_is_refused_or_reads_the_same() {
    let record = Record::begin(false);
    on(&record, |machine| machine.status(Path::new("/"))).unwrap();
    let file = saved(&record);
    for place in 0..file.len() {
        assert!(Record::load(&file[..place]).is_err(), "cut at {place}");
        let mut changed = file.clone();
        changed[place] ^= 0x10;
        // gzip's header has fields that mean nothing here.
        if let Ok(loaded) = Record::load(&changed[..]) {
            assert_eq!(loaded.replies, record.replies, "changed at {place}");
        }
    }
}

#[test]
fn each_refusal_names_its_cause() {
    let later = refusal(|manifest| *manifest = json!({"format": 2}), 2);
    assert!(later.contains("format 2"), "{later}");
    let is_big_endian = cfg!(target_endian = "big");
    let order =
        refusal(|manifest| manifest["layout"]["is_big_endian"] = (!is_big_endian).into(), 2);
    assert!(order.contains("big-endian") && order.contains("little-endian"), "{order}");
    let word = refusal(|manifest| manifest["layout"]["word_bits"] = 16.into(), 2);
    assert!(word.contains("from a 16-bit"), "{word}");
    let large = refusal(|_| {}, 1 << 32);
    assert!(large.contains("over the limit of 512 MiB"), "{large}");
    assert_eq!(refusal(|_| {}, 2), "it is damaged or cut short");
}

#[test]
fn a_fact_over_the_limit_is_not_parsed() {
    let read = |machine: &Machine| machine.fact(Key::new("fact"), |_| Ok(String::new()));
    let record = Record::begin(false);
    on(&record, |machine| machine.bytes(Key::new("fact"), |_| Ok(vec![b' '; 5 << 20]))).unwrap();
    let record = Record { is_recording: false, ..record };
    assert!(on(&record, read).unwrap_err().to_string().ends_with("over the limit of 4 MiB"));
}
