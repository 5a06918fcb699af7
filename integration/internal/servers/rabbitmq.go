package servers

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
)

// RabbitMQCluster is a running RabbitMQ.
type RabbitMQCluster struct {
	*Cluster
	// With [Options.Secure]: TLSHosts are listeners that demand a client
	// certificate, and take PLAIN or EXTERNAL.
	TLSHosts     string
	Certificates *Certificates

	amqp, tls, distribution, management []int
	epmd                                int
}

const rabbitMQConfig = `
listeners.tcp.1 = 127.0.0.1:%d
distribution.listener.interface = 127.0.0.1
management.tcp.ip = 127.0.0.1
management.tcp.port = %d
management_agent.disable_metrics_collector = true
collect_statistics_interval = 60000
default_user = %s
default_pass = %s
log.console = true
log.file = false
log.connection.level = warning
raft.wal_max_size_bytes = 67108864
`

const rabbitMQSecureConfig = `
listeners.ssl.1 = 127.0.0.1:%d
ssl_options.cacertfile = %s
ssl_options.certfile = %s
ssl_options.keyfile = %s
ssl_options.verify = verify_peer
ssl_options.fail_if_no_peer_cert = true
ssl_cert_login_from = common_name
auth_mechanisms.1 = PLAIN
auth_mechanisms.2 = EXTERNAL
`

// erlangFlags keep Erlang on loopback, and stop idle schedulers from spinning.
const erlangFlags = "-kernel inet_dist_use_interface {127,0,0,1} -start_epmd false +sbwt none +sbwtdcpu none +sbwtdio none"

// StartRabbitMQ starts a RabbitMQ node or cluster.
func StartRabbitMQ(ctx context.Context, opts *Options) (_ *RabbitMQCluster, err error) {
	o := opts.withDefaults()
	if err := rabbitMQProgram.ensure(ctx); err != nil {
		return nil, err
	}
	cluster, err := newCluster("rabbitmq")
	if err != nil {
		return nil, err
	}
	defer cluster.closeOnError(&err)
	c := &RabbitMQCluster{Cluster: cluster}
	if err := c.reserve(o.Nodes, &c.amqp, &c.tls, &c.distribution, &c.management); err != nil {
		return nil, err
	}
	c.URL = amqpURL(hosts(c.amqp))
	if o.Secure {
		c.TLSHosts = hosts(c.tls)
		if c.Certificates, err = NewCertificates(c.dir); err != nil {
			return nil, err
		}
	}
	if err := c.startPortMapper(ctx); err != nil {
		return nil, err
	}
	for i := range o.Nodes {
		if err := c.addNode(i, o); err != nil {
			return nil, err
		}
	}
	if err := c.Start(ctx); err != nil {
		return nil, err
	}
	if err := CheckRabbitMQ(amqpURL(c.Nodes[0].Addr)); err != nil {
		return nil, err
	}
	if o.Nodes > 1 {
		if _, err := c.Nodes[0].rabbitmqctl(ctx, "await_online_nodes", strconv.Itoa(o.Nodes)); err != nil {
			return nil, err
		}
	}
	if o.Secure {
		return c, c.addNarrowUser(ctx)
	}
	return c, nil
}

func amqpURL(hosts string) string { return fmt.Sprintf("amqp://%s:%s@%s/", User, Password, hosts) }

func rabbitMQNodeName(i int) string { return fmt.Sprintf("rabbit%d@localhost", i) }

// startPortMapper runs an epmd of the cluster's own. Erlang would otherwise
// start one for the whole machine, which nothing stops.
func (c *RabbitMQCluster) startPortMapper(ctx context.Context) (err error) {
	if c.epmd, err = c.reservePort(); err != nil {
		return err
	}
	mapper := &Node{
		Name:    "epmd",
		logFile: filepath.Join(c.dir, "epmd.log"),
		command: func() *exec.Cmd {
			return exec.Command(rabbitMQProgram.path("bin", "epmd"), "-address", loopback, "-port", strconv.Itoa(c.epmd))
		},
		answers: func(ctx context.Context) error { return listens(ctx, address(c.epmd)) },
	}
	c.releases = append(c.releases, mapper.Kill)
	return mapper.Start(ctx)
}

func (c *RabbitMQCluster) addNode(i int, o Options) error {
	dir := filepath.Join(c.dir, strconv.Itoa(i))
	config := fmt.Sprintf(rabbitMQConfig, c.amqp[i], c.management[i], User, Password)
	plugins := "[rabbitmq_management]."
	if o.Secure {
		config += fmt.Sprintf(rabbitMQSecureConfig, c.tls[i], c.Certificates.CAFile, c.Certificates.serverFile, c.Certificates.serverFile)
		plugins = "[rabbitmq_management,rabbitmq_auth_mechanism_ssl]."
	}
	if o.Nodes > 1 {
		config += "cluster_formation.peer_discovery_backend = classic_config\n"
		for peer := range o.Nodes {
			config += fmt.Sprintf("cluster_formation.classic_config.nodes.%d = %s\n", peer+1, rabbitMQNodeName(peer))
		}
	}
	if err := writeFiles(dir, map[string]string{"rabbitmq.conf": settings(config, o.Config), "plugins": plugins}); err != nil {
		return err
	}
	// Nodes that start together would each make up a cookie.
	if err := writeFiles(c.dir, map[string]string{".erlang.cookie": Password}); err != nil {
		return err
	}
	record := rabbitMQRecord{
		Management: "http://" + address(c.management[i]),
		Environment: environment(
			"PATH="+rabbitMQProgram.path("bin")+":"+os.Getenv("PATH"),
			"HOME="+c.dir,
			"LANG=C.UTF-8",
			"ERL_AFLAGS="+erlangFlags,
			"ERL_EPMD_ADDRESS="+loopback,
			"ERL_EPMD_PORT="+strconv.Itoa(c.epmd),
			"RABBITMQ_NODENAME="+rabbitMQNodeName(i),
			"RABBITMQ_DIST_PORT="+strconv.Itoa(c.distribution[i]),
			"RABBITMQ_CONFIG_FILE="+filepath.Join(dir, "rabbitmq.conf"),
			"RABBITMQ_ENABLED_PLUGINS_FILE="+filepath.Join(dir, "plugins"),
			"RABBITMQ_MNESIA_BASE="+filepath.Join(dir, "data"),
			"RABBITMQ_LOG_BASE="+dir,
			"RABBITMQ_PID_FILE="+filepath.Join(dir, "pid"),
		),
	}
	addr := address(c.amqp[i])
	if err := record.save(addr); err != nil {
		return err
	}
	c.releases = append(c.releases, func() { _ = os.Remove(recordPath(addr)) })
	c.Nodes = append(c.Nodes, &Node{
		Name:    rabbitMQNodeName(i),
		Addr:    addr,
		logFile: filepath.Join(dir, "log"),
		command: func() *exec.Cmd {
			command := exec.Command(rabbitMQScript("rabbitmq-server"))
			// The variable makes the script become the server instead of wrapping it.
			command.Dir, command.Env = dir, append([]string{"RUNNING_UNDER_SYSTEMD=true"}, record.Environment...)
			return command
		},
		answers: func(ctx context.Context) error {
			if err := listens(ctx, address(c.management[i])); err != nil {
				return err
			}
			return PingRabbitMQ(amqpURL(addr))
		},
		stopSignal: syscall.SIGTERM,
	})
	return nil
}

// addNarrowUser gives read and write rights, but none to configure.
func (c *RabbitMQCluster) addNarrowUser(ctx context.Context) error {
	definitions := fmt.Sprintf(`{
		"users": [{"name": %[1]q, "password": %[2]q, "tags": []}],
		"permissions": [{"user": %[1]q, "vhost": "/", "configure": "^$", "write": ".*", "read": ".*"}]}`, NarrowUser, Password)
	return Manage(ctx, c.URL, "POST", "/api/definitions", definitions)
}

func (n *Node) rabbitmqctl(ctx context.Context, args ...string) (string, error) {
	return Output(RabbitMQTool(ctx, amqpURL(n.Addr), "rabbitmqctl", args...))
}

// PingRabbitMQ reports whether a node accepts a connection.
func PingRabbitMQ(url string) error {
	_, err := askRabbitMQVersion(url)
	return err
}

func listens(ctx context.Context, addr string) error {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
	if err != nil {
		return err
	}
	return conn.Close()
}
