mod commands;
mod files;

use super::*;

fn launch(line: &str, folder: &Path) -> Launch {
    let mut words = shlex::split(line).unwrap().into_iter().map(OsString::from);
    let path = format!("{}/bin:/usr/bin:/bin", folder.display());
    let (program, env) = (words.next().unwrap(), vec![("PATH".into(), path.into())]);
    Launch { program, args: words.collect(), env, folder: folder.into(), sandbox: None }
}
