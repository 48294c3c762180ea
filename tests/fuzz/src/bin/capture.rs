#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    iptables_shim_fuzz::capture(bytes);
});
