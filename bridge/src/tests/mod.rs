//! Tests of the layers below that need a bench file, which only this crate can load.

mod devices;
mod engine;
mod realtime;
mod record;
mod upgrades;
