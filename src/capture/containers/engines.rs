//! What the engines call their containers, from their state on disk.
//!
//! No state directory is assumed. Each container's parent is a monitor, which knows its bundle:
//!
//! - containerd's shim, also under Docker and k3s, works in the bundle of its pod's sandbox. The pod's
//!   other bundles lie beside it, each with `init.pid`.
//! - conmon, under podman and CRI-O, has the bundle, the name and the runtime in its arguments.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use once_cell::unsync::OnceCell;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::facts::{Coverage, Engine, Identity};
use super::processes::{Process, Processes};
use crate::runtime::engines::wrapper::is_sandbox;
use crate::runtime::tree::{FileId, Tree};

/// The start of `containerd-shim-runc-v2` and its kin, as the kernel cuts it.
const CONTAINERD_SHIM: &str = "containerd-shim";
const CONMON: &str = "conmon";

// containerd's annotation, and then kubelet's label, which CRI-O and cri-dockerd pass on.
const CONTAINER: [&str; 2] = ["io.kubernetes.cri.container-name", "io.kubernetes.container.name"];
const POD: [&str; 2] = ["io.kubernetes.cri.sandbox-name", "io.kubernetes.pod.name"];
const NAMESPACE: [&str; 2] = ["io.kubernetes.cri.sandbox-namespace", "io.kubernetes.pod.namespace"];
const IMAGE: [&str; 2] = ["io.kubernetes.cri.image-name", "io.kubernetes.cri-o.ImageName"];
const SANDBOX_ID: &str = "io.kubernetes.cri.sandbox-id";
const CRIO_TYPE: &str = "io.kubernetes.cri-o.ContainerType";
const NERDCTL_NAME: &str = "nerdctl/name";

type Labels = HashMap<String, String>;

/// A bundle's config.json.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Config {
    annotations: Labels,
    mounts: Vec<Mount>,
    process: ConfigProcess,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Mount {
    destination: PathBuf,
    source: PathBuf,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ConfigProcess {
    capabilities: HashMap<String, Vec<String>>,
}

/// Docker's config.v2.json.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct DockerContainer {
    name: String,
    config: DockerConfig,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct DockerConfig {
    image: String,
    labels: Option<Labels>,
}

/// An entry of containers.json, in podman's storage. Its metadata is JSON inside a string.
#[derive(Deserialize)]
struct StoredContainer {
    id: String,
    #[serde(default)]
    metadata: String,
}

#[derive(Deserialize)]
struct StoredMetadata {
    #[serde(rename = "image-name")]
    image: String,
}

struct Bundle {
    path: PathBuf,
    id: String,
    runtime: Option<String>,
    /// What conmon was told to call it.
    name: Option<String>,
    config: OnceCell<Config>,
}

impl Bundle {
    fn config(&self, tree: &Tree) -> &Config {
        self.config.get_or_init(|| json(tree, self.path.join("config.json")).unwrap_or_default())
    }
}

/// The bundles in one of containerd's namespaces.
#[derive(Default)]
struct Namespace {
    bundles: Vec<Rc<Bundle>>,
    by_pid: HashMap<u32, Rc<Bundle>>,
}

/// Reads each directory and list of an engine's once.
pub struct Engines<'a> {
    processes: &'a Processes,
    host_root: FileId,
    with_wrapper: Vec<Engine>,
    namespaces: HashMap<(FileId, PathBuf), Rc<Namespace>>,
    /// For each of podman's stores, the image of each container.
    stores: HashMap<(FileId, PathBuf), Labels>,
}

impl<'a> Engines<'a> {
    pub fn new(processes: &'a Processes, host_root: FileId) -> Self {
        let with_wrapper =
            Engine::ALL.into_iter().filter(|engine| engine.has_enabled_wrapper()).collect();
        Self {
            processes,
            host_root,
            with_wrapper,
            namespaces: HashMap::new(),
            stores: HashMap::new(),
        }
    }

    /// The container whose first process this is.
    pub fn identify(&mut self, first: &Process) -> Identity {
        let by_process = || Identity { name: first.name.clone(), ..Identity::default() };
        self.ask_monitor(first).unwrap_or_else(by_process)
    }

    fn ask_monitor(&mut self, first: &Process) -> Option<Identity> {
        let monitor = self.processes.get(first.parent)?;
        let tree = monitor.tree().ok()?;
        let bundle = match monitor.name.as_str() {
            CONMON => Rc::new(conmons_bundle(monitor)?),
            CONTAINERD_SHIM => {
                // An engine inside a container, as in kind, has PIDs of its own.
                let pid = first.nested_pids.get(monitor.nested_pids.len().checked_sub(1)?)?;
                let directory = std::fs::read_link(monitor.path("cwd")).ok()?;
                self.namespace(&tree, directory.parent()?).by_pid.get(pid)?.clone()
            }
            _ => return None,
        };
        Some(self.identity(&tree, &bundle))
    }

    /// The containers with NET_ADMIN that run on a kernel of their own, each with its monitor's PID.
    pub fn sandboxed(&mut self) -> Vec<(u32, Identity)> {
        let mut found = Vec::new();
        let processes = self.processes;
        for monitor in
            processes.iter().filter(|one| [CONMON, CONTAINERD_SHIM].contains(&&*one.name))
        {
            let Ok(tree) = monitor.tree() else { continue };
            for bundle in self.sandboxed_bundles(monitor, &tree).unwrap_or_default() {
                let bounding = bundle.config(&tree).process.capabilities.get("bounding");
                if bounding.is_some_and(|set| set.iter().any(|name| name == "CAP_NET_ADMIN")) {
                    found.push((monitor.pid, self.identity(&tree, &bundle)));
                }
            }
        }
        found
    }

    fn sandboxed_bundles(&mut self, monitor: &Process, tree: &Tree) -> Option<Vec<Rc<Bundle>>> {
        if monitor.name == CONMON {
            let bundle = conmons_bundle(monitor)?;
            return is_sandbox(bundle.runtime.as_ref()?).then(|| vec![Rc::new(bundle)]);
        }
        let directory = std::fs::read_link(monitor.path("cwd")).ok()?;
        let program = std::fs::read_link(monitor.path("exe")).ok()?;
        // Docker runs runsc through the shim for runc.
        let runtime = text(tree, directory.join("runtime")).unwrap_or_default();
        if !is_sandbox(&program.to_string_lossy()) && !is_sandbox(&runtime) {
            return None;
        }
        let id = directory.file_name()?.to_str()?;
        let is_its = |bundle: &&Rc<Bundle>| {
            let sandbox = bundle.config(tree).annotations.get(SANDBOX_ID);
            sandbox.unwrap_or(&bundle.id) == id
        };
        let namespace = self.namespace(tree, directory.parent()?);
        Some(namespace.bundles.iter().filter(is_its).cloned().collect())
    }

    fn namespace(&mut self, tree: &Tree, directory: &Path) -> Rc<Namespace> {
        let read = || {
            let mut namespace = Namespace::default();
            for path in tree.list(directory) {
                let pid = text(tree, path.join("init.pid")).and_then(|pid| pid.parse::<u32>().ok());
                let bundle = Rc::new(Bundle {
                    id: path.file_name().unwrap_or_default().to_string_lossy().into(),
                    runtime: text(tree, path.join("runtime")),
                    name: None,
                    config: OnceCell::new(),
                    path,
                });
                namespace.by_pid.extend(pid.map(|pid| (pid, bundle.clone())));
                namespace.bundles.push(bundle);
            }
            Rc::new(namespace)
        };
        self.namespaces.entry((tree.id, directory.into())).or_insert_with(read).clone()
    }

    fn identity(&mut self, tree: &Tree, bundle: &Bundle) -> Identity {
        let annotations = &bundle.config(tree).annotations;
        let mut identity = Identity {
            name: bundle
                .name
                .as_ref()
                .or(annotations.get(NERDCTL_NAME))
                .unwrap_or(&bundle.id)
                .into(),
            image: label(annotations, IMAGE),
            runtime: bundle.runtime.clone(),
            ..Identity::default()
        };
        name_pod(&mut identity, annotations);
        let engine = engine_of(bundle, annotations);
        if engine == Engine::Podman {
            identity.image = self.podman_image(tree, bundle);
        }
        if let Some(docker) = docker_container(tree, bundle).filter(|_| engine == Engine::Docker) {
            identity.name = docker.name.trim_start_matches('/').into();
            identity.image = Some(docker.config.image);
            name_pod(&mut identity, &docker.config.labels.unwrap_or_default());
        }
        // `runtime enable` on the host does not reach an engine that runs in a container.
        if tree.id == self.host_root {
            identity.engine = Some(engine);
            identity.bundle = Some(bundle.path.clone());
            if matches!(engine, Engine::Containerd | Engine::K3s)
                && identity.pod.is_none()
                && !annotations.contains_key(SANDBOX_ID)
            {
                identity.wrapper = Coverage::Bypassed;
            } else if self.with_wrapper.contains(&engine) {
                identity.wrapper = Coverage::Enabled;
            }
        }
        identity
    }

    /// The bundle is `STORE/ID/userdata`. Containers that were run with `--rm` have a list of their own.
    fn podman_image(&mut self, tree: &Tree, bundle: &Bundle) -> Option<String> {
        let store = bundle.path.ancestors().nth(2)?;
        let read = || {
            let lists = ["containers.json", "volatile-containers.json"].into_iter();
            let entries =
                lists.filter_map(|list| json::<Vec<StoredContainer>>(tree, store.join(list)));
            let image = |entry: StoredContainer| {
                let metadata: StoredMetadata = serde_json::from_str(&entry.metadata).ok()?;
                Some((entry.id, metadata.image))
            };
            entries.flatten().filter_map(image).collect()
        };
        let images = self.stores.entry((tree.id, store.into())).or_insert_with(read);
        images.get(&bundle.id).filter(|image| !image.is_empty()).cloned()
    }
}

fn conmons_bundle(conmon: &Process) -> Option<Bundle> {
    let words = conmon.words("cmdline").ok()?;
    let value = |flag: &str| Some(&words.windows(2).find(|pair| pair[0] == Path::new(flag))?[1]);
    let text = |flag| value(flag).map(|value| value.to_string_lossy().into_owned());
    Some(Bundle {
        path: value("-b")?.clone(),
        id: text("-c")?,
        runtime: text("-r"),
        name: Some(text("-n")?),
        config: OnceCell::new(),
    })
}

fn engine_of(bundle: &Bundle, annotations: &Labels) -> Engine {
    // podman sets CRI-O's annotation too, for a container in a pod of its own kind.
    if annotations.contains_key(CRIO_TYPE) && label(annotations, NAMESPACE).is_some() {
        Engine::Crio
    } else if bundle.name.is_some() {
        Engine::Podman
    } else if bundle.path.parent().is_some_and(|namespace| namespace.ends_with("moby")) {
        Engine::Docker
    } else if bundle.path.starts_with("/run/k3s") {
        Engine::K3s
    } else {
        Engine::Containerd
    }
}

/// Docker mounts `DATA_ROOT/containers/ID/hostname`, which shows where its data root is. The ID there
/// is another container's if the two share a network.
fn docker_container(tree: &Tree, bundle: &Bundle) -> Option<DockerContainer> {
    let mounts = &bundle.config(tree).mounts;
    let hostname = mounts.iter().find(|mount| mount.destination == Path::new("/etc/hostname"));
    let shown = hostname.and_then(|mount| mount.source.ancestors().nth(2));
    let mut directories = shown.into_iter().chain([Path::new("/var/lib/docker/containers")]);
    directories.find_map(|directory| json(tree, directory.join(&bundle.id).join("config.v2.json")))
}

fn name_pod(identity: &mut Identity, labels: &Labels) {
    let Some(pod) = label(labels, POD) else { return };
    identity.pod = Some(pod);
    identity.namespace = label(labels, NAMESPACE);
    if let Some(name) = label(labels, CONTAINER) {
        identity.name = name;
    }
}

fn label(labels: &Labels, keys: [&str; 2]) -> Option<String> {
    keys.iter().find_map(|key| labels.get(*key)).cloned()
}

fn json<T: DeserializeOwned>(tree: &Tree, path: PathBuf) -> Option<T> {
    serde_json::from_slice(&tree.read(path)?).ok()
}

fn text(tree: &Tree, path: PathBuf) -> Option<String> {
    let text = String::from_utf8_lossy(tree.read(path)?.trim_ascii()).into_owned();
    (!text.is_empty()).then_some(text)
}
