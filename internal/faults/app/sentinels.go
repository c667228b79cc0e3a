package main

import "github.com/ginonce/ginonce/redis"

// This file is left out of a build against a release that lacks the option.
func init() { withSentinels = redis.WithSentinels }
