//! Telling Cargo and the user.
