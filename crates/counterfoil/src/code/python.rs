//! Where a Python finds its modules. Asking it would run code that has not been verified.

use std::path::{Path, PathBuf};
use std::{env, fs};

use counterfoil_sandbox::Launch;

use super::command::file_name;
use super::installs::entries;
use super::program::{prefix_of, variable};

pub struct Environment {
    pub venv: Option<PathBuf>,
    /// The prefix of the standard library.
    pub base: Option<PathBuf>,
    /// As in `3.12`.
    pub version: Option<String>,
}

pub struct Module {
    /// Its package's folder, or its one file.
    pub path: PathBuf,
    /// The folder that Python must list to find it.
    pub found_in: PathBuf,
}

impl Environment {
    pub fn of(python: &Path) -> Self {
        let venv = python.ancestors().skip(1).take(2).find(|folder| folder.join("pyvenv.cfg").is_file());
        let settings = venv.and_then(|venv| fs::read_to_string(venv.join("pyvenv.cfg")).ok()).unwrap_or_default();
        let setting = |name: &str| {
            let mut pairs = settings.lines().filter_map(|line| line.split_once('='));
            pairs.find(|(key, _)| key.trim() == name).map(|(_, value)| value.trim())
        };
        let real = python.canonicalize().map(file_name).unwrap_or_default();
        let version = setting("version_info").or(setting("version")).or(real.strip_prefix("python"));
        // A server may be able to write this file, so `home` counts only if a standard library is there.
        let home = setting("home").and_then(|home| Path::new(home).parent());
        let home = home.filter(|prefix| entries(&prefix.join("lib")).any(|library| library.join("os.py").is_file()));
        Self {
            venv: venv.map(PathBuf::from),
            base: home.map(PathBuf::from).or_else(|| prefix_of(python)),
            version: version
                .filter(|it| it.contains('.'))
                .map(|it| it.split('.').take(2).collect::<Vec<_>>().join(".")),
        }
    }

    /// Where `pip install --user` puts packages, if this Python looks there.
    pub fn user_base(&self, launch: &Launch) -> Option<PathBuf> {
        let usual = || Some(Path::new(variable(launch, "HOME")?).join(".local"));
        let base = variable(launch, "PYTHONUSERBASE").map(PathBuf::from).or_else(usual)?;
        (self.venv.is_none() && self.site_folders(&base).next().is_some()).then_some(base)
    }

    fn libraries(&self, prefix: &Path) -> Vec<PathBuf> {
        let own = format!("python{}", self.version.as_deref().unwrap_or_default());
        let all = ["local/lib", "lib", "lib64"].into_iter().flat_map(|folder| entries(&prefix.join(folder)));
        all.filter(|path| file_name(path).starts_with(&own) || path.ends_with("python3")).collect()
    }

    pub fn site_folders(&self, prefix: &Path) -> impl Iterator<Item = PathBuf> + use<> {
        let both = |library: PathBuf| [library.join("site-packages"), library.join("dist-packages")];
        self.libraries(prefix).into_iter().flat_map(both).filter(|folder| folder.is_dir())
    }

    /// `first` is the folder that Python puts at the head of its path.
    pub fn find(&self, module: &str, first: &Path, launch: &Launch) -> Option<Module> {
        let prefixes = [self.venv.clone(), self.user_base(launch), self.base.clone()];
        let sites: Vec<_> = prefixes.iter().flatten().flat_map(|prefix| self.site_folders(prefix)).collect();
        let mut path = vec![first.to_owned()];
        path.extend(
            variable(launch, "PYTHONPATH").into_iter().flat_map(env::split_paths).map(|it| launch.folder.join(it)),
        );
        path.extend(self.base.iter().flat_map(|base| self.libraries(base)));
        path.extend(sites.iter().flat_map(|site| [site.clone()].into_iter().chain(added_by(site))));
        let top = module.split('.').next()?;
        let is_regular = |found: &Module| found.path.is_file() || found.path.join("__init__.py").is_file();
        let found: Vec<_> = path.into_iter().filter_map(|folder| locate(module, folder)).collect();
        // A folder with no `__init__.py` is a package only if nothing else is.
        let place = found.iter().position(is_regular).unwrap_or(0);
        found.into_iter().nth(place).or_else(|| sites.iter().find_map(|site| mapped_by(site, top)))
    }
}

/// The outermost regular package on the way to the module, or else the module itself.
fn locate(module: &str, folder: PathBuf) -> Option<Module> {
    let mut path = folder.clone();
    for name in module.split('.') {
        path.push(name);
        if path.join("__init__.py").is_file() {
            break;
        }
        if path.with_extension("py").is_file() {
            path.set_extension("py");
            break;
        }
    }
    path.exists().then_some(Module { path, found_in: folder })
}

/// The folders that `.pth` files add, as editable installs do.
fn added_by(site: &Path) -> Vec<PathBuf> {
    let files = entries(site).filter(|file| file.extension().is_some_and(|it| it == "pth"));
    let text = files.filter_map(|file| fs::read_to_string(file).ok()).collect::<Vec<_>>().join("\n");
    text.lines().filter(|line| !line.is_empty()).map(|line| site.join(line)).filter(|it| it.is_dir()).collect()
}

/// An editable install by setuptools lists its packages in a Python file: `{'name': '/path'}`.
fn mapped_by(site: &Path, package: &str) -> Option<Module> {
    entries(site).filter(|file| file_name(file).starts_with("__editable__")).find_map(|finder| {
        let text = fs::read_to_string(finder).ok()?;
        let path = PathBuf::from(text.split_once(&format!("'{package}': '"))?.1.split('\'').next()?);
        let path = [path.with_extension("py"), path].into_iter().rfind(|it| it.exists())?;
        Some(Module { found_in: path.clone(), path })
    })
}

/// The module that a console script hands over to.
pub fn entry_module(script: &str) -> Option<&str> {
    let imported = script.lines().filter_map(|line| line.trim().strip_prefix("from ")?.split(' ').next()).next_back();
    imported.filter(|_| script.contains("sys.exit(") && script.lines().count() < 20)
}
