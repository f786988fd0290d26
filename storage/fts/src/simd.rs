//! Running loops over whole arrays with the widest instructions that this processor has.

/// `work` is compiled once for each set of instructions. That takes in only what is inlined into it.
#[inline(always)]
pub(crate) fn widest<T>(work: impl FnOnce() -> T) -> T {
    pulp::Arch::new().dispatch(work)
}
