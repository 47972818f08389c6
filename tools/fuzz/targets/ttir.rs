#![no_main]

#[path = "../../../tests/suite/any_text.rs"]
#[allow(dead_code)]
mod any_text;

libfuzzer_sys::fuzz_target!(|text: &str| _ = any_text::ttir_is_refused_or_printed(text));
