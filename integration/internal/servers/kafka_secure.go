package servers

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// ANONYMOUS is whoever uses the plain listener, the brokers included.
const kafkaSecureConfig = `
authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
super.users=User:ANONYMOUS;User:%s
ssl.keystore.type=PEM
ssl.keystore.location=%s
ssl.truststore.type=PEM
ssl.truststore.location=%s
ssl.principal.mapping.rules=RULE:^CN=(.*)$/$1/
listener.name.ssl.ssl.client.auth=required
sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER
`

const kafkaSASLConfig = `
listener.name.%[1]s.plain.sasl.jaas.config=%[2]s.plain.PlainLoginModule required user_%[3]s="%[5]s" user_%[4]s="%[5]s";
listener.name.%[1]s.scram-sha-256.sasl.jaas.config=%[2]s.scram.ScramLoginModule required;
listener.name.%[1]s.scram-sha-512.sasl.jaas.config=%[2]s.scram.ScramLoginModule required;
listener.name.%[1]s.oauthbearer.sasl.jaas.config=%[2]s.oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="%[3]s";
`

func (c *KafkaCluster) secureConfig() string {
	config := fmt.Sprintf(kafkaSecureConfig, User, c.Certificates.serverFile, c.Certificates.CAFile)
	for _, listener := range []string{"sasl_ssl", "sasl_plaintext"} {
		config += fmt.Sprintf(kafkaSASLConfig, listener, "org.apache.kafka.common.security", User, NarrowUser, Password)
	}
	return config
}

func scramAccounts() (flags []string) {
	for _, user := range []string{User, NarrowUser} {
		for _, mechanism := range []string{"SCRAM-SHA-256", "SCRAM-SHA-512"} {
			flags = append(flags, "--add-scram", fmt.Sprintf("%s=[name=%s,password=%s]", mechanism, user, Password))
		}
	}
	return flags
}

// BearerToken returns an unsigned token for user, which a secure Kafka accepts for an hour.
func BearerToken(user string) string {
	encode := func(text string) string { return base64.RawURLEncoding.EncodeToString([]byte(text)) }
	now := time.Now()
	claims := fmt.Sprintf(`{"sub":%q,"iat":%d,"exp":%d}`, user, now.Add(-time.Minute).Unix(), now.Add(time.Hour).Unix())
	return encode(`{"alg":"none"}`) + "." + encode(claims) + "."
}

// grantNarrowRights lets NarrowUser read and write any topic, and join any group.
func (c *KafkaCluster) grantNarrowRights(ctx context.Context) error {
	allow := func(resource kmsg.ACLResourceType, operation kmsg.ACLOperation) kmsg.CreateACLsRequestCreation {
		return kmsg.CreateACLsRequestCreation{
			ResourceType: resource, ResourceName: "*", ResourcePatternType: kmsg.ACLResourcePatternTypeLiteral,
			Principal: "User:" + NarrowUser, Host: "*", Operation: operation, PermissionType: kmsg.ACLPermissionTypeAllow,
		}
	}
	grant := kmsg.NewPtrCreateACLsRequest()
	grant.Creations = []kmsg.CreateACLsRequestCreation{
		allow(kmsg.ACLResourceTypeTopic, kmsg.ACLOperationRead),
		allow(kmsg.ACLResourceTypeTopic, kmsg.ACLOperationWrite),
		allow(kmsg.ACLResourceTypeGroup, kmsg.ACLOperationRead),
	}
	return WithKafka(c.URL, func(client *kgo.Client) error {
		granted, err := grant.RequestWith(ctx, client)
		if err != nil {
			return fmt.Errorf("servers: grant rights: %w", err)
		}
		for _, result := range granted.Results {
			if err := kerr.ErrorForCode(result.ErrorCode); err != nil {
				return fmt.Errorf("servers: grant rights: %w", err)
			}
		}
		return await(ctx, func(ctx context.Context) error { return c.rightsKnown(ctx, client, len(grant.Creations)) })
	})
}

// rightsKnown asks every broker, as each learns of rights in its own time.
func (c *KafkaCluster) rightsKnown(ctx context.Context, client *kgo.Client, granted int) error {
	for id := range c.Nodes {
		request := kmsg.NewPtrDescribeACLsRequest()
		request.ResourceType, request.ResourcePatternType = kmsg.ACLResourceTypeAny, kmsg.ACLResourcePatternTypeAny
		request.Operation, request.PermissionType = kmsg.ACLOperationAny, kmsg.ACLPermissionTypeAny
		response, err := request.RequestWith(ctx, client.Broker(id))
		if err != nil {
			return err
		}
		known := 0
		for _, resource := range response.Resources {
			known += len(resource.ACLs)
		}
		if known < granted {
			return errors.New("a broker does not know the rights yet")
		}
	}
	return nil
}
