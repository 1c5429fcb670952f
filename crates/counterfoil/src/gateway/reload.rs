//! Takes up changes to the config without a restart.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::{Gateway, Setup};
use crate::config::Config;

/// Reading a small file costs microseconds, and unlike a watch it sees through replaced links and mounts.
const POLL: Duration = Duration::from_millis(200);

impl Gateway {
    /// Calls that are open finish under the config that admitted them.
    pub fn reload(&self, config: Config) {
        *self.host.limits.write() = config.limits;
        self.host.publishers.write().clone_from(&config.publishers);
        self.servers().iter().flat_map(|server| server.instances()).for_each(|it| it.follow_publishers());
        let setup = Arc::new(Setup::new(config, &self.host, Some(&self.setup())));
        *self.setup.write() = setup.clone();
        // This lets go of the servers that are no longer wanted.
        self.views.all().iter().for_each(|view| drop(view.catalog(&setup)));
        self.host.changes.send_replace(());
    }

    fn follow_lock(&self) {
        // One may have been starting when the config changed.
        self.servers().iter().flat_map(|server| server.instances()).for_each(|it| it.follow_publishers());
        match self.host.lock.refresh() {
            Ok(()) => self.servers().iter().flat_map(|server| server.instances()).for_each(|it| it.follow_lock()),
            Err(error) => self.setup().warn_once(format!("no server will start, as {error}")),
        }
    }

    /// Follows the lock too. Reloads whenever the file differs from `running`, for as long as this is polled.
    pub async fn follow_config(&self, path: &Path, running: String) -> std::convert::Infallible {
        let (mut handled, mut last_seen) = (Ok(running.clone()), Ok(running));
        loop {
            tokio::time::sleep(POLL).await;
            self.follow_lock();
            let text = Config::read(path);
            // Half of a file may be valid, and lack a deny. So a change must hold still first.
            if std::mem::replace(&mut last_seen, text.clone()) != text || text == handled {
                continue;
            }
            match text.clone().and_then(|text| Config::parse(&text, path)) {
                Ok(config) => {
                    self.reload(config);
                    tracing::info!("reloaded {}", path.display());
                }
                Err(error) => tracing::warn!("the running config stays, as the new one is broken: {error}"),
            }
            handled = text;
        }
    }
}
