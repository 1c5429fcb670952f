//! What every tree may use without a grant. Paths that a host lacks are passed over.

/// `/etc` is listed by the piece, as it also holds password hashes, private keys and registry tokens.
#[rustfmt::skip]
pub const READABLE: &[&str] = &[
    // Programs and libraries.
    "/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix/store", "/gnu/store",
    "/etc/alternatives", "/etc/ld.so.cache", "/etc/ld.so.conf", "/etc/ld.so.conf.d", "/etc/ld.so.preload",
    // Users, time, language and the name of the system.
    "/etc/passwd", "/etc/group", "/etc/nsswitch.conf", "/etc/localtime", "/etc/timezone", "/etc/locale.alias",
    "/etc/locale.conf", "/etc/os-release", "/etc/lsb-release", "/etc/debian_version", "/etc/hostname",
    // Names on the network.
    "/etc/resolv.conf", "/etc/hosts", "/etc/host.conf", "/etc/gai.conf", "/etc/services", "/etc/protocols",
    "/run/systemd/resolve", "/run/resolvconf",
    // Certificates.
    "/etc/ssl/certs", "/etc/ssl/cert.pem", "/etc/ssl/openssl.cnf", "/etc/ca-certificates", "/etc/crypto-policies",
    "/etc/pki/ca-trust", "/etc/pki/tls/certs", "/etc/pki/tls/openssl.cnf", "/etc/pki/tls/openssl.d", "/etc/gnutls",
    "/var/lib/ca-certificates",
    // Settings that programs fail on if they exist and cannot be read.
    "/etc/gitconfig", "/etc/gitattributes", "/etc/mime.types", "/etc/apache2/mime.types", "/etc/httpd/conf/mime.types",
    "/etc/magic", "/etc/fonts", "/etc/terminfo", "/etc/perl",
    // The size of the machine.
    "/proc/cpuinfo", "/proc/meminfo", "/proc/stat", "/proc/loadavg", "/proc/uptime", "/proc/version",
    "/proc/filesystems", "/proc/sys/vm", "/proc/sys/kernel/osrelease", "/proc/sys/net/core/somaxconn",
    "/sys/devices/system/cpu", "/sys/kernel/mm/transparent_hugepage",
];

/// Debian keeps part of each version of these runtimes in `/etc`, under names that begin so.
pub const RUNTIMES_IN_ETC: &[&str] = &["python3", "java-"];

pub const DEVICES: &[&str] = &["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"];

/// A grant of `/` is a grant of files, not of terminals, disks, other processes and the kernel's settings.
pub const NOT_FILES: &[&str] = &["/dev", "/proc", "/sys"];
