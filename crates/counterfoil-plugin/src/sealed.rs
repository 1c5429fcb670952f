//! Memory that nobody can change any more, so that what was hashed is what is used.

use std::fs::File;
use std::io::{self, Write};

use bytes::Bytes;

/// Puts these bytes into a new sealed file in memory.
pub fn new(name: &str, content: &[u8]) -> io::Result<File> {
    let mut file = platform::create(name)?;
    file.write_all(content)?;
    platform::seal(&file).map(|()| file)
}

/// Its bytes, without copying them. Fails unless it is sealed.
pub fn map(file: &File) -> io::Result<Bytes> {
    if !platform::is_sealed(file) {
        return Err(io::Error::other("it is not a memfd that is sealed against writing, growing and shrinking"));
    }
    #[expect(unsafe_code, reason = "a copy would cost more than all the rest of a large payload's journey")]
    // SAFETY: the seals, which cannot be lifted, keep every process from changing these bytes or their number.
    let mapping = unsafe { memmap2::MmapOptions::new().map_copy_read_only(file) }?;
    Ok(Bytes::from_owner(mapping))
}

#[cfg(target_os = "linux")]
mod platform {
    use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, fcntl_get_seals, memfd_create};

    use super::*;

    const SEALS: SealFlags = SealFlags::WRITE.union(SealFlags::GROW).union(SealFlags::SHRINK);

    pub fn create(name: &str) -> io::Result<File> {
        let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
        // Kernels before 6.3 do not know the flag, and hardened ones refuse it.
        Ok(memfd_create(name, flags | MemfdFlags::EXEC).or_else(|_| memfd_create(name, flags))?.into())
    }

    pub fn seal(file: &File) -> io::Result<()> {
        Ok(fcntl_add_seals(file, SEALS)?)
    }

    pub fn is_sealed(file: &File) -> bool {
        fcntl_get_seals(file).is_ok_and(|seals| seals.contains(SEALS))
    }
}

#[cfg(not(target_os = "linux"))]
mod platform {
    use super::*;

    pub fn create(_: &str) -> io::Result<File> {
        Err(io::Error::other("plugins need Linux"))
    }

    pub fn seal(_: &File) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn is_sealed(_: &File) -> bool {
        false
    }
}
