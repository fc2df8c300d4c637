fn main() {
    println!("cargo::rerun-if-changed=image.ld");
    for argument in [concat!("-T", env!("CARGO_MANIFEST_DIR"), "/image.ld"), "--nmagic"] {
        println!("cargo::rustc-link-arg-bins={argument}");
    }
}
