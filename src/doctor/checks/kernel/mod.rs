//! `kernel`: a backend, table or extension that the kernel lacks.
//!
//! Only a probe shows whether a module will load, so this loads those of the backend in use. The other
//! backend is judged by the kernel's files.

pub mod parts;

use crate::capture::kernel::{self, Inventory};
use crate::capture::shim;
use crate::doctor::networks::NetworkKind;
use crate::doctor::owners::{docker, kube_proxy};
use crate::doctor::{Finding, Fix, Node, Result, Role};
use crate::model::{Backend, Family};
use crate::ruleset::bridge_sysctl;
use parts::*;

/// CONFIG_IP_NF_IPTABLES can be set without legacy, since iptables-nft's extensions depend on it.
const LEGACY_OPTION: &str = "CONFIG_IP_NF_FILTER";
const NO_LEGACY: &str = "Since Linux 6.17, the legacy tables need CONFIG_NETFILTER_XTABLES_LEGACY.";

pub fn check(node: &Node) -> Result<Finding> {
    shim::require_net_admin(node.machine)?;
    let backend = node.backend()?;
    let families = node.families()?;
    let inventory = Inventory::new(node.machine)?;
    let Needs { vital, wanted } = needs(node)?;

    let mut present = Vec::<Part>::new();
    let mut missing = Vec::<Part>::new();
    for part in parts(backend, families, wanted) {
        // Asking would register the raw table, or load ipset, on a host that may never use them.
        let is_on_disk = part.users & MESHES != 0
            && part.users & vital == 0
            && inventory.is_installed(&part.module)? == Some(true);
        if is_on_disk || has(node, backend, &part, &inventory)? {
            present.push(part);
        } else if missing.iter().all(|known| known.module != part.module) {
            let probe = part.probe;
            missing.push(part);
            // Without the backend's core module, the kernel answers no further probe.
            if matches!(probe, Probe::LegacyCore(_) | Probe::NfTables | Probe::NftCompat) {
                break;
            }
        }
    }
    let is_vital = missing.iter().any(|part| part.users & vital != 0);
    // kube-proxy and VPNs write IPv6 rules even where no container has IPv6.
    if !families.contains(&Family::Ip6) && node.machine.exists("/proc/self/net/if_inet6")? {
        for part in parts(backend, &[Family::Ip6], wanted & !MESHES) {
            let Probe::Extension(family, name) = part.probe else { continue };
            if present.iter().any(|known| known.probe == Probe::Extension(Family::Ip, name))
                && kernel::has_extension(node.machine, backend, family, name)? == Some(false)
            {
                missing.push(part);
            }
        }
    }
    if missing.is_empty() {
        let whose = match (wanted & KUBERNETES != 0, wanted & DOCKER != 0) {
            (true, false) => "Kubernetes needs",
            (false, true) => "Docker needs",
            _ => "Kubernetes and Docker need",
        };
        let mut summary = format!("{backend} has the tables and extensions that {whose}");
        if backend == Backend::Nft && lacks_legacy(&inventory)? {
            summary += "; this kernel has no legacy at all, so an image that calls only iptables-legacy fails";
        }
        if lacks_br_netfilter(node, &inventory)? {
            let summary =
                format!("the kernel lacks br_netfilter, which pods on a bridge need; {summary}");
            return Ok(Finding::warn(summary).with(packages(&inventory.release)));
        }
        return Ok(Finding::ok(summary));
    }

    // The backends share their extensions, so what is known of those holds for the other one too.
    let other = backend.other();
    let is_present = |part: &Part| present.iter().any(|known| known.module == part.module);
    let mut answers = Vec::new();
    for part in parts(other, families, if is_vital { vital | EVERYONE } else { wanted }) {
        if missing.iter().any(|own| own.module == part.module) {
            answers.push(Some(false));
        } else if part.users & (vital | EVERYONE) != 0 && !is_present(&part) {
            answers.push(inventory.has(&part.module, &part.option)?);
        }
    }
    let would_work = answers.iter().all(|&answer| answer == Some(true));
    let unseen = "cannot be seen without the host's /lib/modules";
    let outlook = match would_work {
        true => format!("{other} would work"),
        false if answers.contains(&Some(false)) => format!("{other} would not work either"),
        false => format!("whether {other} would work {unseen}"),
    };
    let names = Vec::from_iter(missing.iter().map(Part::describe)).join(", ");
    let no_legacy = if lacks_legacy(&inventory)? { "; it has no legacy at all" } else { "" };
    let is_for_meshes = missing.iter().any(|part| part.users & MESHES != 0);
    // Such a module is loaded, and was built without its IPv6 half.
    let lacks_ipv6_half = missing.iter().any(is_present);
    missing.retain(|part| !is_present(part));
    let finding = Finding::problem(is_vital, format!("the kernel lacks {names} for {backend}; {outlook}{no_legacy}"))
        .note_if(is_for_meshes, "Service meshes and VPNs need owner, set and the raw table.")
        .note_if(lacks_ipv6_half, "An extension that works for IPv4 and not for IPv6 takes another kernel.")
        .note_if(would_work, format!("Either move the host to {other}, with every program that writes rules, or get the module."));
    remedy(finding, &missing, &inventory)
}

/// Where to get a module that the kernel was built with, and that is not installed.
pub fn packages(release: &str) -> Fix {
    Fix::new()
        .note(format!("The file is not in /lib/modules/{release}. Ubuntu has it in linux-modules-extra-{release},"))
        .note("and RHEL 10 and its rebuilds in kernel-modules-extra.")
}

/// Whether the kernel was built without any of the legacy tables.
fn lacks_legacy(inventory: &Inventory) -> Result<bool> {
    Ok(inventory.is_configured(LEGACY_OPTION)? == Some(false)
        && !inventory.is_active("iptable_filter")?)
}

/// Pods on a bridge need br_netfilter. `bridge-netfilter` says whether this node's do.
fn lacks_br_netfilter(node: &Node, inventory: &Inventory) -> Result<bool> {
    let has_bridge =
        node.networks()?.iter().any(|one| one.kind == NetworkKind::Pods && one.bridge().is_some());
    Ok((has_bridge || node.role == Some(Role::Kubernetes))
        && node.sysctl(&bridge_sysctl(Family::Ip))?.is_none()
        && inventory.is_installed("br_netfilter")? == Some(false))
}

/// Whose modules are looked for.
struct Needs {
    /// It is a failure if one of theirs is missing.
    vital: Users,
    /// It is a warning at least.
    wanted: Users,
}

fn needs(node: &Node) -> Result<Needs> {
    let mut vital = 0;
    let mut wanted = EVERYONE | MESHES;
    // In their nftables modes, kube-proxy and Docker need nothing of iptables'.
    if node.kubernetes_uses_iptables()? && node.native_table(kube_proxy::NATIVE_TABLE)?.is_none() {
        vital |= KUBERNETES | EVERYONE;
    }
    if node.is_kubernetes()? {
        wanted |= KUBERNETES | SOME_CLUSTERS;
    }
    if node.is_docker()? {
        let is_new = node.role == Some(Role::Docker) || docker::is_28_or_later(node)?;
        let users = if is_new { DOCKER | NEW_DOCKER } else { DOCKER };
        if docker::native_table(node)?.is_none() {
            vital |= users | EVERYONE;
        }
        wanted |= users;
    }
    let runs_nothing = wanted == EVERYONE | MESHES;
    if runs_nothing {
        return Ok(Needs { vital: EVERYONE, wanted: wanted | KUBERNETES | DOCKER });
    }
    Ok(Needs { vital, wanted })
}

fn has(node: &Node, backend: Backend, part: &Part, inventory: &Inventory) -> Result<bool> {
    // The kernel never loads ip_tables on demand, and answers nothing without it. iptables runs modprobe.
    let can_load = || kernel::can_load(node.machine, &part.module);
    let ask = |family, name| kernel::has_extension(node.machine, backend, family, name);
    let is_answering = |family| ask(family, "tcp").map(|answer| answer.is_some());
    let is_unlisted = backend == Backend::Legacy && kernel::is_legacy_unlisted(node.machine)?;
    Ok(match part.probe {
        Probe::NfTables => kernel::has_nf_tables(node.machine)?,
        Probe::NftCompat => is_answering(Family::Ip)?,
        Probe::NatChains(family) => match kernel::has_nat_chains(node.machine, family)? {
            Some(answer) => answer,
            None => inventory.has(&part.module, &part.option)? != Some(false),
        },
        Probe::LegacyCore(family) => is_unlisted || is_answering(family)? || can_load()?,
        Probe::LegacyTable(table) if kernel::is_registered(node.machine, table)? => true,
        Probe::LegacyTable(_) if is_unlisted => false,
        // Asking for a table leaves it registered, so that is the last resort.
        Probe::LegacyTable(_) if inventory.is_active(&part.module)? => true,
        Probe::LegacyTable(table) if !is_answering(table.family)? => can_load()?,
        Probe::LegacyTable(table) => kernel::can_register(node.machine, table)?,
        Probe::Extension(family, name) => match ask(family, name)? {
            Some(answer) => answer,
            None => is_unlisted || inventory.is_installed(&part.module)? != Some(false),
        },
    })
}

fn remedy(mut finding: Finding, missing: &[Part], inventory: &Inventory) -> Result<Finding> {
    let lacks_core = missing.iter().any(|part| part.probe == Probe::LegacyCore(Family::Ip));
    let has_legacy = inventory.is_configured(LEGACY_OPTION)?;
    if lacks_core && has_legacy != Some(true) {
        finding = finding.note(NO_LEGACY);
        if has_legacy.is_some() {
            return Ok(finding
                .note("This kernel was built without them. Only nft or another kernel helps."));
        }
        finding = finding.note("Without it, only nft or another kernel helps. Otherwise:");
    }
    let mut unbuilt = Vec::new();
    let mut built = Vec::new();
    for part in missing {
        match inventory.is_configured(&part.option)? {
            Some(false) => unbuilt.push(part),
            _ => built.push(part),
        }
    }
    let options =
        |parts: &[&Part]| Vec::from_iter(parts.iter().map(|part| &*part.option)).join(", ");
    let is_dockers_raw =
        |part: &Part| part.module.ends_with("_raw") && part.users & NEW_DOCKER != 0;
    finding = finding
        .note_if(!unbuilt.is_empty(), format!("This kernel was built without {}. It takes another kernel.", options(&unbuilt)))
        .note_if(missing.iter().any(is_dockers_raw), "Docker can do without raw, less safely, with DOCKER_INSECURE_NO_IPTABLES_RAW=1 in its environment.");
    let Some(first) = built.first() else { return Ok(finding) };
    let release = &inventory.release;
    let is_installed = inventory.is_installed(&first.module)?;
    finding = match is_installed {
        Some(true) => finding.note("The file is there but was not loaded. Check /etc/modprobe.d and kernel.modules_disabled."),
        Some(false) => finding.with(packages(release)),
        None => finding.note(format!("There is no /lib/modules/{release} here. If the host has none either, its kernel was upgraded: reboot.")),
    };
    let may_be_unbuilt =
        inventory.is_configured(&first.option)?.is_none() && is_installed != Some(true);
    let custom = format!("A vendor's or a custom kernel must be built with {}.", options(&built));
    let modules = Vec::from_iter(built.iter().map(|part| &*part.module)).join(" ");
    let finding = finding.note_if(may_be_unbuilt, custom).note("Then, on the host:");
    Ok(finding.run([format!("modprobe -a {modules}")]))
}
