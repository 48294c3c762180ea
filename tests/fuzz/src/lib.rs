//! Feeds bytes to each of the shim's parsers, for the fuzz targets and for `tests/kernel/parsers.rs`.
//! Each function returns how many things parsed, so that a test can tell that it got anywhere.

use iptables_shim::cache::format;
use iptables_shim::capture::network::{links, routes};
use iptables_shim::capture::record::Record;
use iptables_shim::capture::{on_one_generation, rules};
use iptables_shim::commands::read_all;
use iptables_shim::exec::Locator;
use iptables_shim::exec::elf::Elf;
use iptables_shim::model::{Family, Table};
use iptables_shim::netfilter::legacy::blob;
use iptables_shim::netfilter::{netlink, nft};
use iptables_shim::proxy::Settings;

/// A datagram, with each message read as every kind that the shim knows.
pub fn netlink(datagram: &[u8]) -> usize {
    let messages: Vec<_> = netlink::messages(datagram).take(datagram.len() + 1).collect();
    assert!(messages.len() <= datagram.len(), "the walk does not end");
    let kinds = messages.into_iter().flatten().flat_map(|message| {
        [
            nft::wire::TableHead::parse(message.body).is_ok(),
            nft::wire::ChainHead::parse(message.body).is_ok(),
            nft::wire::RuleMessage::parse(message.body).is_ok(),
            nft::wire::generation(message.body).is_ok(),
            rules::nft::parse(message.body, &|_| Some(0), &mut |_| {}).is_ok(),
            rules::ipset::parse(&mut Default::default(), message.body).is_ok(),
            routes::parse_rule(message.body).is_ok(),
            links::parse_address(message.body).is_ok(),
            rules::nft::sets::parse(message.body, &|_| Some(0))
                .is_ok_and(|elements| !elements.is_empty()),
            routes::parse_route(message.body).is_ok_and(|routes| !routes.is_empty()),
            links::parse_link(message.body).is_ok(),
        ]
    });
    kinds.filter(|&parsed| parsed).count()
}

/// The 84 bytes of a table's header, and then its blob.
pub fn legacy(bytes: &[u8]) -> usize {
    let (header, entries) = bytes.split_at(bytes.len().min(84));
    let Ok(shape) = blob::Shape::parse(header) else { return 0 };
    assert!(shape.content() <= shape.entries.into());
    let parses = |&family: &Family| {
        let steps = blob::entries(family, entries).take(entries.len() + 1).count();
        assert!(steps <= entries.len(), "the walk does not end");
        blob::Summary::of(family, &shape, entries).is_ok()
            & rules::legacy::chains(Table::new(family, "filter"), shape.hooks, entries.into())
                .is_ok()
    };
    Family::BOTH.iter().filter(|family| parses(family)).count()
}

/// A capture, and then every decoder and check on its replies. It may be unpacked: no damage gets past gzip's checksum.
pub fn capture(bytes: &[u8]) -> usize {
    let Ok(record) = Record::load(bytes).or_else(|_| Record::unpack(bytes)) else { return 0 };
    let settings = Settings::from_variables(|_| None).unwrap();
    let locator = Locator::new(&settings.search);
    on_one_generation(&record, &settings, &locator, |machine| read_all(machine, None))
        .is_ok()
        .into()
}

/// A cache file named `n`.
pub fn cache(bytes: &[u8]) -> usize {
    let Some(remembered) = format::unframe(bytes, "n").and_then(|(_, words)| format::decode(words))
    else {
        return 0;
    };
    assert_eq!(format::decode(&format::encode(remembered)), Some(remembered));
    1
}

/// A program or library of the host's.
pub fn elf(bytes: &[u8]) -> usize {
    Elf::parse(&bytes).map_or(0, |elf| elf.libraries.len() + elf.run_paths.len())
}
