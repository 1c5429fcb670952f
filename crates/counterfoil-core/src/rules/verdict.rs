//! Three-valued matching, which is how rules fail closed.

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    No,
    /// It depends on how the tool reads the value. This satisfies no allow, and every deny and ask.
    Unclear,
    Yes,
}

impl Verdict {
    /// The verdict that two readings of one value agree on.
    pub fn agreed(self, other: Self) -> Self {
        if self == other { self } else { Self::Unclear }
    }

    pub fn any(verdicts: impl IntoIterator<Item = Self>) -> Self {
        verdicts.into_iter().max().unwrap_or(Self::No)
    }

    pub fn all(verdicts: impl IntoIterator<Item = Self>) -> Self {
        verdicts.into_iter().min().unwrap_or(Self::Yes)
    }
}

impl From<bool> for Verdict {
    fn from(matched: bool) -> Self {
        if matched { Self::Yes } else { Self::No }
    }
}
