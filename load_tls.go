package sluice

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

func (s *settings) tls() (*tls.Config, error) {
	for _, key := range []string{"ssl.truststore.type", "ssl.keystore.type"} {
		if store := s.take(key); store.isSet() && !strings.EqualFold(store.value, "PEM") {
			return nil, store.errorf("must be PEM: %s", convertStore)
		}
	}
	cfg := &tls.Config{MinVersion: tls.VersionTLS12}
	for _, step := range []func(*tls.Config) error{s.trust, s.identity, s.versions, s.verification} {
		if err := step(cfg); err != nil {
			return nil, err
		}
	}
	return cfg, nil
}

const convertStore = "export a JKS or PKCS #12 store with keytool or openssl"

func (s *settings) trust(cfg *tls.Config) error {
	file := s.take("ssl.ca.location", "ssl.truststore.location")
	if file.value == "probe" { // librdkafka's word for the system's roots
		file.value = ""
	}
	roots, err := loadPEM(file, s.take("ssl.ca.pem", "ssl.truststore.certificates"))
	if err != nil || !roots.isSet() {
		return err
	}
	cfg.RootCAs = x509.NewCertPool()
	if !cfg.RootCAs.AppendCertsFromPEM([]byte(roots.value)) {
		return roots.errorf("holds no valid certificate")
	}
	return nil
}

func (s *settings) identity(cfg *tls.Config) error {
	// Java keeps the key and its chain in one file.
	store := s.values["ssl.keystore.location"]
	chain, err := loadPEM(s.take("ssl.certificate.location", "ssl.keystore.location"), s.take("ssl.certificate.pem", "ssl.keystore.certificate.chain"))
	if err != nil {
		return err
	}
	key, err := loadPEM(s.take("ssl.key.location"), s.take("ssl.key.pem", "ssl.keystore.key"))
	if err != nil {
		return err
	}
	if !key.isSet() && store.isSet() {
		key = chain
	}
	switch {
	case !chain.isSet() && !key.isSet():
		return nil
	case !key.isSet():
		return chain.errorf("needs a private key, such as %s", key.name)
	case !chain.isSet():
		return key.errorf("needs a certificate, such as %s", chain.name)
	case strings.Contains(key.value, "ENCRYPTED PRIVATE KEY") || strings.Contains(key.value, "4,ENCRYPTED"):
		return key.errorf("holds an encrypted key, which is not supported: decrypt it with openssl pkey")
	}
	pair, err := tls.X509KeyPair([]byte(chain.value), []byte(key.value))
	if err != nil {
		return chain.errorf("and %s are not a certificate and its key: %w", key.name, err)
	}
	cfg.Certificates = []tls.Certificate{pair}
	return nil
}

func (s *settings) versions(cfg *tls.Config) error {
	switch newest := s.take("ssl.protocol"); newest.value {
	case "", "TLS", "TLSv1.3":
	case "TLSv1.2":
		cfg.MaxVersion = tls.VersionTLS12
	default:
		return newest.errorf("must be TLSv1.2 or TLSv1.3")
	}
	enabled := s.take("ssl.enabled.protocols")
	if !enabled.isSet() {
		return nil
	}
	if !slices.Contains(list(enabled.value), "TLSv1.3") {
		cfg.MaxVersion = tls.VersionTLS12
	}
	if !slices.Contains(list(enabled.value), "TLSv1.2") {
		if cfg.MinVersion = tls.VersionTLS13; cfg.MaxVersion == tls.VersionTLS12 {
			return enabled.errorf("leaves neither TLSv1.2 nor TLSv1.3 in use")
		}
	}
	return nil
}

func (s *settings) verification(cfg *tls.Config) error {
	const hostKey = "ssl.endpoint.identification.algorithm"
	_, present := s.values[hostKey]
	switch host := s.take(hostKey); {
	case !present || strings.EqualFold(host.value, "https"):
	case host.value == "" || strings.EqualFold(host.value, "none"): // Java's and librdkafka's "off"
		cfg.InsecureSkipVerify, cfg.VerifyConnection = true, verifyAnyHost(cfg.RootCAs)
	default:
		return host.errorf("must be https or none")
	}
	switch verify := s.take("enable.ssl.certificate.verification"); strings.ToLower(verify.value) {
	case "", "true", "t", "1":
	case "false", "f", "0":
		cfg.InsecureSkipVerify, cfg.VerifyConnection = true, nil
	default:
		return verify.errorf("must be true or false")
	}
	return nil
}

// verifyAnyHost makes all of the usual checks but that of the host's name.
func verifyAnyHost(roots *x509.CertPool) func(tls.ConnectionState) error {
	return func(state tls.ConnectionState) error {
		options := x509.VerifyOptions{Roots: roots, Intermediates: x509.NewCertPool()}
		for _, certificate := range state.PeerCertificates[1:] {
			options.Intermediates.AddCert(certificate)
		}
		_, err := state.PeerCertificates[0].Verify(options)
		return err
	}
}

// pemBlock matches a block even if a properties file or a shell has joined its lines.
var pemBlock = regexp.MustCompile(`(?s)(-----BEGIN [A-Z0-9 ]+-----)(.*?)(-----END [A-Z0-9 ]+-----)`)

// loadPEM returns whichever of the two settings is set, with PEM blocks as its value.
func loadPEM(file, inline setting) (setting, error) {
	source := inline
	switch {
	case file.isSet() && inline.isSet():
		return file, file.errorf("and %s are both set: keep one", inline.name)
	case file.isSet():
		text, err := readAll(file.value)
		if path, ok := errors.AsType[*fs.PathError](err); ok && strings.Contains(file.value, "-----") {
			err = path.Err // the path is a key that was put under the wrong name
		}
		if err != nil {
			return file, file.errorf("cannot be read: %w", err)
		}
		source = setting{file.name, text}
	case !inline.isSet():
		return file, nil
	}
	var blocks strings.Builder
	for _, block := range pemBlock.FindAllStringSubmatch(source.value, -1) {
		lines := strings.Fields(strings.ReplaceAll(block[2], `\n`, " "))
		blocks.WriteString(block[1] + "\n" + strings.Join(lines, "\n") + "\n" + block[3] + "\n")
	}
	if blocks.Len() == 0 {
		return source, source.errorf("is not in PEM format: %s", convertStore)
	}
	return setting{source.name, blocks.String()}, nil
}

// readAll reads a file, or all the files in a directory.
func readAll(path string) (string, error) {
	if info, err := os.Stat(path); err != nil || !info.IsDir() {
		data, err := readFile(path)
		return string(data), err
	}
	entries, err := os.ReadDir(path)
	if err != nil {
		return "", err
	}
	var text strings.Builder
	for _, entry := range entries {
		name := filepath.Join(path, entry.Name())
		if info, err := os.Stat(name); err == nil && info.Mode().IsRegular() {
			data, err := readFile(name)
			if err != nil {
				return "", err
			}
			text.Write(data)
		}
	}
	return text.String(), nil
}
