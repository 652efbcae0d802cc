//! Makes, finds and uses the keys on one token. Nothing here deletes one.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Mutex};

use cryptoki::context::{CInitializeArgs, CInitializeFlags, Pkcs11};
use cryptoki::error::{Error, RvError};
use cryptoki::mechanism::Mechanism;
use cryptoki::object::{Attribute, AttributeType, ObjectClass, ObjectHandle};
use cryptoki::session::{Session, UserType};
use cryptoki::slot::{Slot, SlotInfo, TokenInfo};
use cryptoki::types::AuthPin;

use super::{MODULE_VARIABLE, PIN_VARIABLE, Settings, lock};
use crate::text::list_some;
use crate::value::SignerUri;
use crate::x509::{KeyAlgorithm, KeyProvider, PublicKey, Signer, random, raw};

pub(crate) struct Token {
    module: Arc<Module>,
    uri: SignerUri,
}

type Pair = (ObjectHandle, PublicKey);

impl Token {
    pub(crate) fn new(module: Arc<Module>, uri: SignerUri) -> Self {
        Self { module, uri }
    }

    /// The keys that match `filter`.
    fn search(&self, filter: &[Attribute]) -> io::Result<Vec<Arc<dyn Signer>>> {
        let session = self.module.session(&self.uri)?;
        let pairs =
            key_pairs(&lock(&session), filter).map_err(failed(&self.uri, "list the keys"))?;
        Ok(pairs
            .into_iter()
            .map(|pair| self.signer(&session, pair))
            .collect())
    }

    fn signer(&self, session: &SharedSession, (handle, public): Pair) -> Arc<dyn Signer> {
        Arc::new(Key {
            session: Arc::clone(session),
            module: Arc::clone(&self.module),
            uri: self.uri.clone(),
            handle,
            public,
        })
    }
}

impl KeyProvider for Token {
    fn generate(&self, label: &str, algorithm: KeyAlgorithm) -> io::Result<Arc<dyn Signer>> {
        // Reuse a key that an interrupted run made, unless it could ever have left the token.
        let earlier = self.search(&[
            Attribute::Label(label.into()),
            Attribute::NeverExtractable(true),
        ])?;
        if let Some(key) = earlier
            .into_iter()
            .find(|key| key.public_key().algorithm() == Some(algorithm))
        {
            return Ok(key);
        }

        let rsa = |bits: u32| {
            let size = Attribute::ModulusBits(std::ffi::c_ulong::from(bits).into());
            (
                Mechanism::RsaPkcsKeyPairGen,
                vec![size, Attribute::PublicExponent(vec![1, 0, 1])],
            )
        };
        let (mechanism, mut public) = match (algorithm, raw::curve_of(algorithm)) {
            (_, Some(curve)) => (Mechanism::EccKeyPairGen, vec![Attribute::EcParams(curve)]),
            (KeyAlgorithm::Rsa2048, _) => rsa(2048),
            (KeyAlgorithm::Rsa3072, _) => rsa(3072),
            (KeyAlgorithm::Rsa4096, _) => rsa(4096),
            _ => {
                return Err(token_error(
                    &self.uri,
                    format!(
                        "a key on a token is RSA or ECDSA, not {algorithm}; give the keyset a `key`"
                    ),
                ));
            }
        };
        let id = random::<20>().map_err(io::Error::other)?;
        let names = [
            Attribute::Token(true),
            Attribute::Label(label.into()),
            Attribute::Id(id.into()),
        ];
        public.extend(names.clone());
        public.extend([
            Attribute::Verify(true),
            Attribute::Encrypt(false),
            Attribute::Wrap(false),
        ]);
        let mut private = Vec::from(names);
        private.extend([
            Attribute::Private(true),
            Attribute::Sensitive(true),
            Attribute::Extractable(false),
            Attribute::Sign(true),
            Attribute::Decrypt(false),
            Attribute::Unwrap(false),
        ]);

        let shared = self.module.session(&self.uri)?;
        let session = lock(&shared);
        // nShield needs to be told that a public key is not private, and CloudHSM refuses to be.
        let open = [&public[..], &[Attribute::Private(false)]].concat();
        let made = match session.generate_key_pair(&mechanism, &open, &private) {
            Err(Error::Pkcs11(
                RvError::AttributeValueInvalid
                | RvError::AttributeTypeInvalid
                | RvError::AttributeReadOnly
                | RvError::TemplateInconsistent
                | RvError::ArgumentsBad,
                _,
            )) => session.generate_key_pair(&mechanism, &public, &private),
            made => made,
        };
        let made = made.and_then(|(public, private)| Ok((private, public_key(&session, public)?)));
        match made.map_err(failed(&self.uri, "make a key"))? {
            (handle, Some(public)) => Ok(self.signer(&shared, (handle, public))),
            (_, None) => Err(token_error(
                &self.uri,
                "the token does not give the new key's public half",
            )),
        }
    }

    fn find(&self, key: &PublicKey) -> io::Result<Option<Arc<dyn Signer>>> {
        Ok(self
            .search(&[])?
            .into_iter()
            .find(|signer| signer.public_key() == key))
    }

    fn existing(&self) -> io::Result<Option<Arc<dyn Signer>>> {
        let label = self
            .uri
            .get("object")
            .map(|label| Attribute::Label(label.into()));
        let id = self.uri.get("id").map(|id| Attribute::Id(id.into()));
        let filter = Vec::from_iter(label.into_iter().chain(id));
        if filter.is_empty() {
            return Ok(None);
        }
        let mut keys = self.search(&filter)?;
        match keys.len() {
            0 => Err(token_error(
                &self.uri,
                "the token has no such RSA or ECDSA key pair; correct the URI, or drop object= and id= to have a key made",
            )),
            1 => Ok(keys.pop()),
            _ => Err(token_error(
                &self.uri,
                "several keys match; add id= to the URI",
            )),
        }
    }
}

/// Each private key that can sign and matches `filter`, with its public half. A private ECDSA key
/// does not tell its point, so that comes from the public key with the same id, or else label.
fn key_pairs(session: &Session, filter: &[Attribute]) -> Result<Vec<Pair>, Error> {
    let template = [
        &[
            Attribute::Class(ObjectClass::PRIVATE_KEY),
            Attribute::Sign(true),
        ],
        filter,
    ]
    .concat();
    let mut pairs = Vec::new();
    for private in session.find_objects(&template)? {
        if let Some(public) = public_key(session, private)? {
            pairs.push((private, public));
            continue;
        }
        let names = session.get_attributes(private, &[AttributeType::Id, AttributeType::Label])?;
        let Some(name) = names
            .into_iter()
            .find(|name| *name != Attribute::Id(Vec::new()))
        else {
            continue;
        };
        for object in session.find_objects(&[Attribute::Class(ObjectClass::PUBLIC_KEY), name])? {
            pairs.extend(public_key(session, object)?.map(|public| (private, public)));
        }
    }
    Ok(pairs)
}

fn public_key(session: &Session, object: ObjectHandle) -> Result<Option<PublicKey>, Error> {
    let kinds = [
        AttributeType::Modulus,
        AttributeType::PublicExponent,
        AttributeType::EcParams,
        AttributeType::EcPoint,
    ];
    Ok(match &session.get_attributes(object, &kinds)?[..] {
        [
            Attribute::Modulus(modulus),
            Attribute::PublicExponent(exponent),
            ..,
        ] => raw::rsa_key(modulus, exponent),
        [.., Attribute::EcParams(curve), Attribute::EcPoint(point)] => raw::ecdsa_key(curve, point),
        _ => None,
    })
}

struct Key {
    session: SharedSession,
    module: Arc<Module>,
    uri: SignerUri,
    handle: ObjectHandle,
    public: PublicKey,
}

impl Signer for Key {
    fn public_key(&self) -> &PublicKey {
        &self.public
    }

    fn sign(&self, message: &[u8]) -> io::Result<Vec<u8>> {
        let prehashed = raw::prehashed(&self.public, message);
        // Many tokens cannot hash, and some allow a key only the mechanism that does.
        let is_rsa = self.public.rsa_bits().is_some();
        let ways = match self.public.algorithm() {
            _ if is_rsa => [
                (Mechanism::Sha256RsaPkcs, message),
                (Mechanism::RsaPkcs, &prehashed),
            ],
            Some(KeyAlgorithm::EcdsaP256) => [
                (Mechanism::Ecdsa, &*prehashed),
                (Mechanism::EcdsaSha256, message),
            ],
            Some(KeyAlgorithm::EcdsaP384) => [
                (Mechanism::Ecdsa, &*prehashed),
                (Mechanism::EcdsaSha384, message),
            ],
            _ => [
                (Mechanism::Ecdsa, &*prehashed),
                (Mechanism::EcdsaSha512, message),
            ],
        };

        let session = lock(&self.session);
        let rule = session.get_attributes(self.handle, &[AttributeType::AlwaysAuthenticate]);
        let needs_login = rule.is_ok_and(|rule| rule == [Attribute::AlwaysAuthenticate(true)]);
        let sign = |(mechanism, data): &(Mechanism<'_>, &[u8])| {
            if !needs_login {
                return session
                    .sign(mechanism, self.handle, data)
                    .map_err(failed(&self.uri, "sign"));
            }
            // The login must come once the operation has begun, and cryptoki lets us act at that
            // point only in a signature that is made in parts.
            let failed = failed(
                &self.uri,
                "sign in parts, which a key with CKA_ALWAYS_AUTHENTICATE needs (use a key without that rule, or an RSA key)",
            );
            session.sign_init(mechanism, self.handle).map_err(&failed)?;
            self.module
                .log_in(&session, UserType::ContextSpecific, &self.uri)?;
            session
                .sign_update(data)
                .and_then(|()| session.sign_final())
                .map_err(failed)
        };
        let signature = sign(&ways[0]).or_else(|first| sign(&ways[1]).map_err(|_| first))?;
        Ok(if is_rsa {
            signature
        } else {
            raw::ecdsa_signature(&signature)
        })
    }
}

// Loads the module, finds a token and logs in to it.

/// A session serves one thread at a time.
pub(crate) type SharedSession = Arc<Mutex<Session>>;

#[derive(Default)]
pub(crate) struct Module {
    settings: Settings,
    state: Mutex<State>,
    /// Why a login failed. A token locks itself after a few of those, so there is no second try.
    refusal: Mutex<Option<String>>,
}

#[derive(Default)]
struct State {
    library: Option<Pkcs11>,
    sessions: HashMap<Slot, SharedSession>,
}

impl Module {
    pub(crate) fn new(settings: Settings) -> Self {
        Self {
            settings,
            state: Mutex::default(),
            refusal: Mutex::default(),
        }
    }

    /// A session on the token, logged in.
    pub(crate) fn session(&self, uri: &SignerUri) -> io::Result<SharedSession> {
        let mut state = lock(&self.state);
        let library = match &state.library {
            Some(library) => library.clone(),
            None => state.library.insert(self.load(uri)?).clone(),
        };
        let (slot, token) = find_token(&library, uri)?;
        // A token that was unplugged, or a network module that timed out, has ended the session.
        let is_open = |session: &&SharedSession| lock(session).get_session_info().is_ok();
        if let Some(session) = state.sessions.get(&slot).filter(is_open) {
            return Ok(Arc::clone(session));
        }

        let session = if token.write_protected() {
            library.open_ro_session(slot)
        } else {
            library.open_rw_session(slot)
        };
        let session = session.map_err(failed(uri, "open a session"))?;
        if token.login_required() {
            if self.settings.pin.is_none() && !token.protected_authentication_path() {
                return Err(token_error(
                    uri,
                    format!("the token needs a PIN; set {PIN_VARIABLE}"),
                ));
            }
            self.log_in(&session, UserType::User, uri)?;
        }
        let session = Arc::new(Mutex::new(session));
        state.sessions.insert(slot, Arc::clone(&session));
        Ok(session)
    }

    fn load(&self, uri: &SignerUri) -> io::Result<Pkcs11> {
        let Some(path) = &self.settings.module else {
            let reason = format!(
                "no PKCS#11 module was given; set {MODULE_VARIABLE} to the path of the token's library"
            );
            return Err(token_error(uri, reason));
        };
        let library = Pkcs11::new(path).map_err(|error| {
            let path = path.display();
            token_error(
                uri,
                format!("cannot load {path} as a PKCS#11 module: {error}; check {MODULE_VARIABLE}"),
            )
        })?;
        match library.initialize(CInitializeArgs::new(CInitializeFlags::OS_LOCKING_OK)) {
            Ok(()) | Err(Error::Pkcs11(RvError::CryptokiAlreadyInitialized, _)) => Ok(library),
            Err(error) => Err(failed(
                uri,
                "start the module, which may lack its configuration",
            )(error)),
        }
    }

    fn log_in(&self, session: &Session, user: UserType, uri: &SignerUri) -> io::Result<()> {
        let mut refusal = lock(&self.refusal);
        if let Some(refusal) = &*refusal {
            return Err(io::Error::other(refusal.clone()));
        }
        let pin = self
            .settings
            .pin
            .as_ref()
            .map(|pin| AuthPin::from(pin.as_str()));
        let login = match session.login(user, pin.as_ref()) {
            Ok(()) | Err(Error::Pkcs11(RvError::UserAlreadyLoggedIn, _)) => Ok(()),
            Err(Error::Pkcs11(
                RvError::PinIncorrect | RvError::PinInvalid | RvError::PinLenRange,
                _,
            )) => {
                let reason = format!(
                    "the token refused the PIN, which was tried once; correct {PIN_VARIABLE} before the next run, since more tries may lock the token"
                );
                Err(token_error(uri, reason))
            }
            Err(Error::Pkcs11(RvError::PinLocked, _)) => Err(token_error(
                uri,
                "the PIN is locked; have the token's security officer reset it",
            )),
            Err(error) => Err(failed(uri, "log in")(error)),
        };
        login.inspect_err(|error| *refusal = Some(error.to_string()))
    }
}

/// Exactly one token must match, or the PIN might go to the wrong one.
fn find_token(library: &Pkcs11, uri: &SignerUri) -> io::Result<(Slot, TokenInfo)> {
    let list = |slot| Ok((slot, library.get_token_info(slot)?));
    let tokens = library
        .get_slots_with_initialized_token()
        .and_then(|slots| slots.into_iter().map(list).collect::<Result<Vec<_>, _>>())
        .map_err(failed(uri, "list the tokens"))?;
    let labels = Vec::from_iter(
        tokens
            .iter()
            .map(|(_, token)| format!("`{}`", token.label())),
    );

    let module = library
        .get_library_info()
        .map_err(failed(uri, "describe the module"))?;
    let version = module.library_version();
    let is_version = uri.get("library-version").is_none_or(|wanted| {
        let (major, minor) = (version.major(), version.minor());
        wanted == format!("{major}.{minor}").as_bytes()
            || (minor == 0 && wanted == major.to_string().as_bytes())
    });
    let mut matching = tokens.into_iter().filter(|(slot, token)| {
        let reader = library.get_slot_info(*slot).ok();
        let reader = reader.as_ref();
        let attributes = [
            ("token", token.label()),
            ("manufacturer", token.manufacturer_id()),
            ("model", token.model()),
            ("serial", token.serial_number()),
            ("slot-id", &slot.id().to_string()),
            (
                "slot-description",
                reader.map_or("", SlotInfo::slot_description),
            ),
            (
                "slot-manufacturer",
                reader.map_or("", SlotInfo::manufacturer_id),
            ),
            ("library-description", module.library_description()),
            ("library-manufacturer", module.manufacturer_id()),
        ];
        is_version
            && attributes.iter().all(|(name, value)| {
                uri.get(name)
                    .is_none_or(|wanted| wanted == value.as_bytes())
            })
    });
    match (matching.next(), matching.next()) {
        (Some(only), None) => Ok(only),
        (Some(_), Some(_)) => Err(token_error(
            uri,
            "several tokens match; add serial= to the URI",
        )),
        (None, _) if labels.is_empty() => Err(token_error(
            uri,
            "the module has no token; connect it, and check the module's configuration",
        )),
        (None, _) => Err(token_error(
            uri,
            format!("no token matches; the module has {}", list_some(&labels)),
        )),
    }
}

pub(crate) fn token_error(uri: &SignerUri, reason: impl AsRef<str>) -> io::Error {
    io::Error::other(format!("{uri}: {}", reason.as_ref()))
}

/// cryptoki's own text for a return value is a paragraph of the standard, so the name is given.
pub(crate) fn failed(uri: &SignerUri, action: &str) -> impl Fn(Error) -> io::Error {
    move |error| match error {
        Error::Pkcs11(value, _) => token_error(
            uri,
            format!("cannot {action}: the module answered {value:?}"),
        ),
        error => token_error(uri, format!("cannot {action}: {error}")),
    }
}
