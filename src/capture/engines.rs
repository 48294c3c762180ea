//! The container engines whose configuration names the runtime wrapper.

use serde::{Deserialize, Serialize};

use super::{Captured, Key, Machine};
use crate::runtime::engines::{Engine, State, wrapper};

#[derive(Serialize, Deserialize)]
pub enum WrapperState {
    Works,
    Broken {
        path: String,
        cause: String,
        /// `runtime enable` made it, and can make it again.
        is_managed: bool,
    },
    /// Why the configuration could not be read.
    Unknown(String),
}

/// By the engine's name. From inside a container, the host's engines are not seen.
pub fn wrappers(machine: &Machine) -> Captured<Vec<(String, WrapperState)>> {
    machine.fact(Key::new("runtime-wrappers"), |_| {
        let engines = Engine::ALL.into_iter().filter(|&engine| State::may_have_wrapper(engine));
        Ok(engines.filter_map(|engine| Some((engine.to_string(), state(engine)?))).collect())
    })
}

fn state(engine: Engine) -> Option<WrapperState> {
    match State::of(engine, None) {
        Ok(State::Disabled(_)) => None,
        Ok(State::Enabled(_) | State::ByHand(_)) => Some(WrapperState::Works),
        Ok(State::Broken { wrapper: path, cause }) => {
            Some(WrapperState::Broken { is_managed: wrapper::is_managed(&path), path, cause })
        }
        Err(error) => Some(WrapperState::Unknown(error.to_string())),
    }
}
