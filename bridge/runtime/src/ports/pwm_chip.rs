//! Finding a PWM channel in sysfs. A chip's number depends on the kernel, and the name of its device does not.

use std::fs;
use std::io;
use std::path::Path;

/// The numbers of the chip and the channel. `device` is `pwmchipN:CHANNEL`, or has the name of the chip's device in
/// place of `pwmchipN`.
pub fn find_pwm_channel(device: &str) -> io::Result<(u8, u8)> {
    find_in(Path::new("/sys/class/pwm"), device)
}

fn number_of(chip: &str) -> Option<u8> {
    chip.strip_prefix("pwmchip")?.parse().ok()
}

fn find_in(class: &Path, device: &str) -> io::Result<(u8, u8)> {
    let (name, channel) = device
        .rsplit_once(':')
        .and_then(|(name, channel)| Some((name, channel.parse().ok()?)))
        .ok_or_else(|| io::Error::other("write it like \"pwmchip0:0\" or \"1f00098000.pwm:2\""))?;
    let by_device = || {
        let mut chips = fs::read_dir(class).ok()?.flatten();
        let chip = chips
            .find(|chip| chip.path().join("device").read_link().is_ok_and(|link| link.ends_with(name)))?;
        number_of(chip.file_name().to_str()?)
    };
    let chip = number_of(name).or_else(by_device).ok_or(rustix::io::Errno::NOENT)?;
    Ok((chip, channel))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_chip_is_found_by_its_number_or_its_device() {
        let class = std::env::temp_dir().join(format!("flatbridge-pwm-{}", std::process::id()));
        for (chip, device) in [("pwmchip0", "107d517a80.pwm"), ("pwmchip2", "1f00098000.pwm")] {
            fs::create_dir_all(class.join(chip)).unwrap();
            std::os::unix::fs::symlink(format!("../../../{device}"), class.join(chip).join("device"))
                .unwrap();
        }
        let found = ["1f00098000.pwm:2", "pwmchip0:1", "98000.pwm:2", "pwmchip0"]
            .map(|device| find_in(&class, device).map_err(|error| error.kind()));
        fs::remove_dir_all(class).unwrap();
        assert_eq!(found, [Ok((2, 2)), Ok((0, 1)), Err(io::ErrorKind::NotFound), Err(io::ErrorKind::Other)]);
    }
}
