//! The outcome of a review.

use json_patch::{AddOperation, PatchOperation, jsonptr::PointerBuf};
use serde_json::Value;

/// What to do with a request.
#[derive(Debug, PartialEq)]
pub enum Answer {
    Patch(Vec<PatchOperation>),
    Refuse(String),
}

impl Answer {
    pub const UNCHANGED: Self = Self::Patch(Vec::new());
}

pub fn add<'a>(path: impl IntoIterator<Item = &'a str>, value: impl Into<Value>) -> PatchOperation {
    PatchOperation::Add(AddOperation { path: PointerBuf::from_tokens(path), value: value.into() })
}
