//! Sets `FINGERPRINT`.

fn main() -> std::io::Result<()> {
    jinni_fingerprint::emit()
}
