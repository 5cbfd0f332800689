//! How a client protects its connections: TLS, a SASL login, both or neither.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use ottla_protocol::{Address, SecurityProtocol};
use ottla_security::sasl::Login;
use ottla_security::{ConfigError, Properties, Stores, Tls};
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::ClientConfig;

use crate::{BoxFuture, Network, ReadAhead, Stream, Tcp};

/// As a [`Network`], it is the operating system's with this protection. The default is none.
#[derive(Clone, Default)]
pub struct Security {
    pub tls: Option<Arc<ClientConfig>>,
    pub login: Option<Arc<Login>>,
}

impl Security {
    /// From a Kafka client's settings. It reads the stores that they name.
    pub fn from_properties(settings: &BTreeMap<String, String>) -> Result<Self, ConfigError> {
        let properties: Properties = settings.iter().collect();
        let protocol: SecurityProtocol = properties.parse("security.protocol")?.unwrap_or_default();
        let tls = || Tls::new(&properties, &Stores::read(&properties)?)?.client();
        let login = || {
            let mechanism = properties.require("sasl.mechanism")?.parse();
            Login::new(mechanism.map_err(|error| ConfigError::new("sasl.mechanism", error))?, &properties).map(Arc::new)
        };
        Ok(Self { tls: protocol.has_tls().then(tls).transpose()?, login: protocol.has_sasl().then(login).transpose()? })
    }

    /// The same protection on another network.
    pub fn over<'a>(&'a self, network: &'a dyn Network) -> impl Network {
        Secured { security: self, network }
    }

    async fn dial(&self, network: &dyn Network, address: &Address) -> io::Result<Box<dyn Stream>> {
        let stream = network.connect(address).await?;
        let Some(tls) = self.tls.clone() else { return Ok(stream) };
        let name = address.host.clone().try_into().map_err(io::Error::other)?;
        Ok(Box::new(TlsConnector::from(tls).connect(name, ReadAhead::new(stream)).await?))
    }
}

impl Network for Security {
    fn connect<'a>(&'a self, address: &'a Address) -> BoxFuture<'a, io::Result<Box<dyn Stream>>> {
        Box::pin(self.dial(&Tcp, address))
    }

    fn login(&self) -> Option<Arc<Login>> {
        self.login.clone()
    }
}

struct Secured<'a> {
    security: &'a Security,
    network: &'a dyn Network,
}

impl Network for Secured<'_> {
    fn connect<'a>(&'a self, address: &'a Address) -> BoxFuture<'a, io::Result<Box<dyn Stream>>> {
        Box::pin(self.security.dial(self.network, address))
    }

    fn login(&self) -> Option<Arc<Login>> {
        self.security.login.clone()
    }
}
