package engine

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"

	goredis "github.com/redis/go-redis/v9"
)

var (
	errInfoHidden  = errors.New("the server hides INFO")
	errClusterNode = errors.New("redis: the server is a Cluster node; use a ClusterClient")
)

// info is one section of INFO's answer.
type info map[string]string

func askInfo(ctx context.Context, client *goredis.Client, section string) (info, error) {
	text, err := client.Info(ctx, section).Result()
	if goredis.IsPermissionError(err) || goredis.HasErrorPrefix(err, "unknown command") || goredis.HasErrorPrefix(err, "section") {
		return nil, errInfoHidden
	}
	if err != nil {
		return nil, unavailable(err)
	}
	fields := info{}
	for line := range strings.Lines(text) {
		if name, value, ok := strings.Cut(strings.TrimSpace(line), ":"); ok {
			fields[name] = value
		}
	}
	return fields, nil
}

// vet refuses a server on which locks would not be safe.
func (n *node) vet(ctx context.Context) error {
	if err := n.client.Ping(ctx).Err(); err != nil {
		return unavailable(err)
	}
	var unchecked []string
	for _, check := range []struct {
		subject string
		run     func(context.Context, *goredis.Client) error
	}{
		{"version", n.checkServer},
		{"eviction policy", n.checkEviction},
		{"replicas", n.countReplicas},
	} {
		if err := check.run(ctx, n.client); errors.Is(err, errInfoHidden) {
			unchecked = append(unchecked, check.subject)
		} else if err != nil {
			return err
		}
	}
	if unchecked != nil {
		n.store.Log(Rarely, slog.LevelWarn, "the server hides INFO; see to noeviction and WithReplicas yourself",
			"unchecked", strings.Join(unchecked, ", "))
	}
	return nil
}

func (n *node) checkServer(ctx context.Context, client *goredis.Client) error {
	server, err := askInfo(ctx, client, "server")
	if err != nil {
		return err
	}
	var major, minor int
	if _, err := fmt.Sscanf(server["redis_version"], "%d.%d", &major, &minor); err != nil {
		return errInfoHidden
	}
	if major < 6 || major == 6 && minor < 2 {
		return fmt.Errorf("redis: the server runs %s; 6.2 or later is required", server["redis_version"])
	}
	switch mode := server["redis_mode"] + server["server_mode"]; { // Valkey renamed the field
	case mode == "cluster" && n.store.cluster == nil:
		return errClusterNode
	case mode == "sentinel":
		return errors.New("redis: the server is a Sentinel; add master_name to the URL")
	}
	return nil
}

func (n *node) checkEviction(ctx context.Context, client *goredis.Client) error {
	if n.store.config.AllowEviction {
		return nil
	}
	memory, err := askInfo(ctx, client, "memory")
	if err != nil {
		return err
	}
	switch policy := memory["maxmemory_policy"]; {
	case policy == "":
		return errInfoHidden
	case policy == "noeviction", memory["maxmemory"] == "0":
		return nil
	default:
		return fmt.Errorf("redis: maxmemory-policy is %s, so the server may evict a live lock or record; "+
			"set it to noeviction, or accept double runs with redis.AllowEviction()", policy)
	}
}
