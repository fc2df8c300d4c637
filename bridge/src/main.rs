fn main() -> std::process::ExitCode {
    flatbridge::main(&flatbridge::models::Registry::built_in())
}
