//! The programs that the tests and the demo run: taken from `PATH`, else installed from conda-forge.

use std::{
    env,
    ffi::OsString,
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};

use crate::{
    cargo,
    command::{self, Run},
};

/// A conda-forge package, and the programs that we want from it.
pub struct Package {
    name: &'static str,
    version: &'static str,
    programs: &'static [&'static str],
}

const KUBERNETES_VERSION: &str = "1.34.3";

pub const CONTROL_PLANE: &[Package] = &[
    Package { name: "etcd", version: "3.4.16", programs: &["etcd"] },
    Package {
        name: "kubernetes-server",
        version: KUBERNETES_VERSION,
        programs: &["kube-apiserver", "kube-controller-manager"],
    },
    Package { name: "kubernetes-client", version: KUBERNETES_VERSION, programs: &["kubectl"] },
];

pub const NODE: &[Package] = &[Package {
    name: "kubernetes-server",
    version: KUBERNETES_VERSION,
    programs: &["kube-scheduler", "kubelet", "kube-proxy"],
}];

pub const DEPLOYMENT: &[Package] = &[
    Package { name: "kubernetes-helm", version: "4.2.0", programs: &["helm"] },
    Package { name: "prometheus", version: "2.34.0", programs: &["prometheus"] },
];

pub const OPENTOFU: &[Package] = &[Package { name: "opentofu", version: "1.11.5", programs: &["tofu"] }];

const TERRAFORM_PROVIDER: Package =
    Package { name: "terraform-provider-kubernetes", version: "3.1.0", programs: &[] };

pub const PYTHON: Package = Package { name: "python", version: "3.12", programs: &["python3"] };

/// `target/tools`, locked against other runs for as long as this value lives.
pub struct Toolbox {
    folder: PathBuf,
    _lock: File,
}

impl Toolbox {
    pub fn open() -> Result<Self> {
        let folder = cargo::workspace().join("target/tools");
        fs::create_dir_all(&folder).with_context(|| format!("cannot create {}", folder.display()))?;
        let lock = File::create(folder.join(".lock"))?;
        lock.lock()?;
        Ok(Self { folder, _lock: lock })
    }

    /// Installs the packages whose programs are missing, and returns a `PATH` that has them all.
    pub fn provide(&self, groups: &[&[Package]]) -> Result<OsString> {
        let installed = groups
            .iter()
            .copied()
            .flatten()
            .filter(|package| package.programs.iter().any(|program| command::find(program).is_none()))
            .map(|package| self.install(package))
            .collect::<Result<Vec<_>>>()?;
        Ok(env::join_paths(installed.into_iter().chain(command::search_path()))?)
    }

    /// Returns the folder that holds the package's programs.
    pub fn install(&self, Package { name, version, programs }: &Package) -> Result<PathBuf> {
        let spec = format!("{name}={version}");
        let prefix = self.make_once(&format!("{name}-{version}"), &spec, |prefix| {
            let installer = ["micromamba", "mamba", "conda"].into_iter().find_map(command::find);
            let installer = installer.with_context(|| {
                format!(
                    "put {} (version {version}) on PATH, or install micromamba, mamba or conda, \
                     and this command will fetch all that it needs",
                    programs.join(", ")
                )
            })?;
            Command::new(installer)
                .args(["create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge"])
                .arg("--prefix")
                .arg(prefix)
                .arg(&spec)
                .stdout(io::stderr())
                .run()
        })?;
        Ok(prefix.join("bin"))
    }

    /// Returns the folder that holds the Kubernetes provider for OpenTofu.
    pub fn terraform_provider(&self) -> Result<PathBuf> {
        // The package has one chain of folders, which names the provider's source, version and platform.
        let mut folder = self.install(&TERRAFORM_PROVIDER)?.with_file_name("plugins");
        while let Some(inner) = folder.read_dir()?.flatten().map(|it| it.path()).find(|it| it.is_dir()) {
            folder = inner;
        }
        Ok(folder)
    }

    /// Has `make` create the folder `name`, unless an earlier run finished it from the same `recipe`.
    pub fn make_once(
        &self,
        name: &str,
        recipe: &str,
        make: impl FnOnce(&Path) -> Result<()>,
    ) -> Result<PathBuf> {
        let folder = self.folder.join(name);
        let receipt = folder.join(".made-from");
        if fs::read_to_string(&receipt).is_ok_and(|made_from| made_from == recipe) {
            return Ok(folder);
        }
        eprintln!("Installing {}", folder.display());
        if folder.exists() {
            fs::remove_dir_all(&folder)?;
        }
        make(&folder).with_context(|| format!("cannot install {name}"))?;
        fs::write(receipt, recipe)?;
        Ok(folder)
    }
}
