//! What a bench's devices look like in /dev, /sys and /proc.

use std::path::{Path, PathBuf};

use flatbridge_runtime::exec::{Appearance, FileText, Manifest};

use super::Tree;
use super::texts::Text;
use crate::devices::{Interfaces, SPI_BUFFER_SIZE};

const TTY_MAJOR: u32 = 4;
const FIRST_SERIAL_MINOR: u32 = 64;
/// Linux gives GPIO a number at boot. This one is kept for local use, so no real device has it.
const GPIO_MAJOR: u32 = 60;
const I2C_MAJOR: u32 = 89;
const SPI_MAJOR: u32 = 153;

#[derive(Clone, Copy, PartialEq)]
pub enum DeviceNode {
    I2c(u32),
    Spi(u32, u8),
    GpioChip(u32),
    /// Serial ports are counted in the order of the manifest.
    Serial(usize),
}

#[derive(PartialEq)]
pub enum Node {
    Folder { is_real: bool },
    Device { node: DeviceNode, major: u32, minor: u32 },
    Link(PathBuf),
    Text(usize),
}

impl Node {
    pub fn mode(&self) -> u32 {
        match self {
            Self::Folder { .. } => libc::S_IFDIR | 0o555,
            Self::Device { .. } => libc::S_IFCHR | 0o666,
            Self::Link(_) => libc::S_IFLNK | 0o777,
            Self::Text(_) => libc::S_IFREG | 0o444,
        }
    }
}

impl Tree {
    pub fn new(manifest: &Manifest, interfaces: &Interfaces) -> Self {
        let (nodes, names, texts, folders, extensions) = Default::default();
        let mut tree = Self { nodes, names, texts, folders, extensions };
        // The bench's own files come first, and so win over those that are made up here.
        for file in &manifest.files {
            tree.add_text(&file.path, Text::File(file.text.clone()));
        }
        let (mut spi_minors, mut serial_ports) = (0.., 0..);
        for device in &manifest.devices {
            match &device.appearance {
                &Appearance::I2c { bus } => {
                    tree.add_device(format!("/dev/i2c-{bus}"), DeviceNode::I2c(bus), I2C_MAJOR, bus);
                    tree.add_fixed(
                        format!("/sys/class/i2c-dev/i2c-{bus}/name"),
                        format!("flatbridge {}", device.port_name),
                    );
                    tree.add_fixed(format!("/sys/class/i2c-dev/i2c-{bus}/dev"), format!("{I2C_MAJOR}:{bus}"));
                }
                Appearance::Spi { bus, chip_selects, .. } => {
                    for (&select, minor) in chip_selects.iter().zip(&mut spi_minors) {
                        tree.add_device(
                            format!("/dev/spidev{bus}.{select}"),
                            DeviceNode::Spi(*bus, select),
                            SPI_MAJOR,
                            minor,
                        );
                    }
                    tree.add_fixed("/sys/module/spidev/parameters/bufsiz", SPI_BUFFER_SIZE);
                }
                &Appearance::Line { chip, .. } => {
                    tree.add_device(
                        format!("/dev/gpiochip{chip}"),
                        DeviceNode::GpioChip(chip),
                        GPIO_MAJOR,
                        chip,
                    );
                    // libgpiod takes a file for a chip only if sysfs agrees: version 1 asks here, and version 2 below.
                    tree.add_fixed(
                        format!("/sys/bus/gpio/devices/gpiochip{chip}/dev"),
                        format!("{GPIO_MAJOR}:{chip}"),
                    );
                    tree.add(
                        format!("/sys/dev/char/{GPIO_MAJOR}:{chip}/subsystem"),
                        Node::Link("/sys/bus/gpio".into()),
                    );
                }
                Appearance::Serial { path, .. } => {
                    let index: u32 = serial_ports.next().unwrap_or_default();
                    tree.add_device(
                        path,
                        DeviceNode::Serial(index as usize),
                        TTY_MAJOR,
                        FIRST_SERIAL_MINOR + index,
                    );
                }
                Appearance::Can { .. } => {}
            }
        }
        for interface in interfaces.iter() {
            for (name, text) in interface.attributes() {
                tree.add_fixed(format!("/sys/class/net/{}/{name}", interface.name), text);
            }
        }
        if interfaces.iter().next().is_some() {
            tree.add_text(
                "/proc/net/dev",
                Text::Interfaces(interfaces.iter().map(|it| it.name.clone()).collect()),
            );
        }
        tree
    }

    /// Returns false if that path is taken, or lies under something that is no folder.
    fn add(&mut self, path: impl AsRef<Path>, node: Node) -> bool {
        let path = path.as_ref();
        let is_leaf = |path| self.nodes.get(path).is_some_and(|node| !matches!(node, Node::Folder { .. }));
        if self.nodes.contains_key(path) || path.ancestors().any(is_leaf) {
            return false;
        }
        self.names.extend(path.iter().map(Into::into));
        self.nodes.insert(path.into(), node);
        for folder in path.ancestors().skip(1) {
            self.nodes.entry(folder.into()).or_insert_with(|| Node::Folder { is_real: folder.is_dir() });
        }
        true
    }

    fn add_device(&mut self, path: impl AsRef<Path>, node: DeviceNode, major: u32, minor: u32) {
        self.add(path, Node::Device { node, major, minor });
    }

    fn add_text(&mut self, path: impl AsRef<Path>, text: Text) {
        if self.add(&path, Node::Text(self.texts.len())) {
            self.texts.push((path.as_ref().into(), text));
        }
    }

    fn add_fixed(&mut self, path: impl AsRef<Path>, text: impl ToString) {
        self.add_text(path, Text::File(FileText::Fixed(text.to_string())));
    }
}
