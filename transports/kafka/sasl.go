package kafka

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/IBM/sarama"
	"github.com/xdg-go/scram"

	"github.com/lanebus/lanebus/transports/kafka/internal/conn"
)

func (o *Options) configureSASL(c *sarama.Config) error {
	sasl := &c.Net.SASL
	hasLogin := o.User != "" || o.Password != "" || o.AuthMechanism != ""
	switch {
	case o.OAuthToken != nil && hasLogin:
		return errors.New("OAuthToken is set beside a user, a password or a SASL mechanism")
	case o.OAuthToken != nil:
		sasl.Enable, sasl.Mechanism, sasl.TokenProvider = true, sarama.SASLTypeOAuth, conn.TokenSource(o.OAuthToken)
		return nil
	case !hasLogin:
		return nil
	}
	sasl.Enable, sasl.User, sasl.Password = true, o.User, o.Password
	sasl.Mechanism = sarama.SASLMechanism(strings.ToUpper(cmp.Or(o.AuthMechanism, sarama.SASLTypePlaintext)))
	switch sasl.Mechanism {
	case sarama.SASLTypePlaintext:
	case sarama.SASLTypeSCRAMSHA256:
		sasl.SCRAMClientGeneratorFunc = func() sarama.SCRAMClient { return &scramClient{hash: scram.SHA256} }
	case sarama.SASLTypeSCRAMSHA512:
		sasl.SCRAMClientGeneratorFunc = func() sarama.SCRAMClient { return &scramClient{hash: scram.SHA512} }
	default:
		return fmt.Errorf("the SASL mechanism is %q, want plain, scram-sha-256 or scram-sha-512 (OAUTHBEARER takes Options.OAuthToken)", o.AuthMechanism)
	}
	if o.User == "" || o.Password == "" {
		return errors.New("SASL needs both a user and a password")
	}
	return nil
}

type scramClient struct {
	hash scram.HashGeneratorFcn
	*scram.ClientConversation
}

// Begin skips SASLprep, as Kafka does. Its errors would also quote the password.
func (c *scramClient) Begin(user, password, authzID string) error {
	client, err := c.hash.NewClientUnprepped(user, password, authzID)
	if err != nil {
		return err
	}
	c.ClientConversation = client.NewConversation()
	return nil
}
