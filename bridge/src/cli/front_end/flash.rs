//! `flatbridge front-end flash`.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use flatbridge_files::text::say;
use flatbridge_link::image::{NAME_LEN, name_in};

use super::probe;
use crate::cli::Failure;

/// A Pico's 2 MB of flash, as UF2.
const MAX_IMAGE_LEN: u64 = 4 << 20;
const RESTART_TIME: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Options {
    /// What it is called under /dev/serial/by-id. Each Pico on one machine needs its own
    #[arg(long, default_value = "pico", value_parser = parse_name)]
    name: String,
    /// The firmware
    #[arg(long, value_name = "FILE", default_value = "/usr/share/flatbridge/front-end.uf2")]
    image: PathBuf,
    /// Where the Pico's drive is mounted, if there are several
    #[arg(long, value_name = "FOLDER")]
    drive: Option<PathBuf>,
}

fn parse_name(name: &str) -> Result<String, String> {
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
    let is_valid = is_plain && (1..=NAME_LEN).contains(&name.len());
    is_valid.then(|| name.into()).ok_or(format!("use up to {NAME_LEN} letters, digits, `_` and `-`"))
}

pub fn flash(options: &Options) -> Result<(), Failure> {
    let image = named_image(&options.image, &options.name)?;
    let file = find_drive(options.drive.as_deref())?.join("front-end.uf2");
    let mut copy = File::create(&file)
        .and_then(|mut copy| copy.write_all(&image).map(|()| copy))
        .map_err(|error| Failure::failed(format!("cannot write {}: {error}", file.display())))?;
    // The Pico restarts on the last block, so the drive may be gone before this ends.
    copy.flush().and_then(|()| copy.sync_all()).ok();
    say(&format!("wrote {}", file.display()));

    let device = format!("/dev/serial/by-id/usb-flatbridge_front_end_{}-if00", options.name);
    let began = Instant::now();
    while !Path::new(&device).exists() && began.elapsed() < RESTART_TIME {
        std::thread::sleep(Duration::from_millis(100));
    }
    probe(&device).map_err(|error| {
        Failure::failed(format!(
            "the firmware is NOT known to run: {device}: {error}; plug the Pico in again, and run `flatbridge doctor BENCH`"
        ))
    })?;
    say(&format!(
        "it answers. Add this to the bench:\n\n[front_ends.{}]\ndevice = \"{device}\"",
        options.name
    ));
    Ok(())
}

fn named_image(path: &Path, name: &str) -> Result<Vec<u8>, Failure> {
    const FIX: &str = "install the package, or run firmware/build and give its file with --image";
    let mut image = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_IMAGE_LEN).read_to_end(&mut image))
        .map_err(|error| Failure::usage(format!("cannot read {}: {error}; {FIX}", path.display())))?;
    let field = name_in(&mut image).ok_or_else(|| {
        Failure::usage(format!("{} is not the whole of this firmware; {FIX}", path.display()))
    })?;
    field.fill(0);
    field[..name.len()].copy_from_slice(name.as_bytes());
    Ok(image)
}

fn is_pico(folder: &Path) -> bool {
    fs::read_to_string(folder.join("INFO_UF2.TXT")).is_ok_and(|info| info.contains("Board-ID: RPI-RP2"))
}

fn find_drive(chosen: Option<&Path>) -> Result<PathBuf, Failure> {
    if let Some(folder) = chosen {
        let refusal = format!(
            "{} is not the drive of an RP2040, whose INFO_UF2.TXT says RPI-RP2; a Pico 2 will not do",
            folder.display()
        );
        return is_pico(folder).then(|| folder.into()).ok_or(Failure::usage(refusal));
    }
    let mounts = fs::read_to_string("/proc/mounts")?;
    let mut drives = mounts
        .lines()
        .map(|line| line.split(' ').collect::<Vec<_>>())
        .filter(|fields| fields.get(2) == Some(&"vfat"))
        .map(|fields| PathBuf::from(fields[1].replace("\\040", " ")))
        .filter(|folder| is_pico(folder));
    match (drives.next(), drives.next()) {
        (Some(drive), None) => Ok(drive),
        (Some(one), Some(other)) => Err(Failure::usage(format!(
            "there are Picos at {} and at {}; choose one with --drive",
            one.display(),
            other.display()
        ))),
        (None, _) => Err(Failure::failed(
            "no Pico's drive is mounted; plug it in with BOOTSEL held, and if nothing mounts it, run \
             `sudo mount -o uid=$UID /dev/disk/by-label/RPI-RP2 /mnt`",
        )),
    }
}
