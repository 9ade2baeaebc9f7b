//! How functions are named. Agents and imports share these rules, so that frames merge across runs and sources.

pub mod java;
pub mod jit;
pub mod native;
pub mod python;
