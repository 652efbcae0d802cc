//! How bytes and certificates are written in the store's JSON: as DER in base64. A request
//! is in PEM.

pub(super) mod bytes {
    use data_encoding::BASE64;
    use serde::{Deserialize, Deserializer, Serializer, de};

    pub(crate) fn serialize<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&BASE64.encode(bytes))
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<Vec<u8>, D::Error> {
        let text = String::deserialize(deserializer)?;
        BASE64.decode(text.as_bytes()).map_err(de::Error::custom)
    }
}

pub(super) mod certificates {
    use data_encoding::BASE64;
    use serde::{Deserialize, Deserializer, Serializer, de};

    use crate::x509::Certificate;

    pub(crate) fn serialize<S: Serializer>(
        certificates: &[Certificate],
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(certificates.iter().map(|each| BASE64.encode(each.der())))
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<Vec<Certificate>, D::Error> {
        let read = |text: &String| {
            let der = BASE64.decode(text.as_bytes()).map_err(de::Error::custom)?;
            Certificate::from_der(&der).map_err(de::Error::custom)
        };
        Vec::deserialize(deserializer)?.iter().map(read).collect()
    }
}

pub(super) mod request {
    use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

    use crate::x509::CertificateRequest;

    pub(crate) fn serialize<S: Serializer>(
        request: &Option<CertificateRequest>,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        request
            .as_ref()
            .map(CertificateRequest::to_pem)
            .serialize(serializer)
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<Option<CertificateRequest>, D::Error> {
        let read =
            |pem: String| CertificateRequest::parse(pem.as_bytes()).map_err(de::Error::custom);
        Option::deserialize(deserializer)?.map(read).transpose()
    }
}
