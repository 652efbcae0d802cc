use super::context::Context;
use crate::error::ProjectError;
use crate::state::State;

/// Refuses a store that is empty, has lost a keyset, or is behind `pki.lock`.
pub(crate) fn check(cx: &Context<'_>, state: &State) -> Result<(), ProjectError> {
    cx.check_store(state)?;
    if state.keysets().next().is_none() {
        cx.require_cas(state)?;
    }
    Ok(())
}
