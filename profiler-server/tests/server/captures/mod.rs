//! On-demand captures, with scripted agents.

mod archive;
mod command;
mod ending;
mod replicas;
mod results;
mod starting;
