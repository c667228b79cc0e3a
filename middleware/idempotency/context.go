package idempotency

import (
	"context"
	"net/http"

	"github.com/gin-gonic/gin"

	"github.com/ginonce/ginonce/internal/runner"
)

// Handlers give the Gin context to once.Step and sqlstore.Tx, which must not import Gin.
func init() { runner.Framework = ginFramework{} }

type ginFramework struct{}

func (ginFramework) RequestContext(ctx context.Context) context.Context {
	if request, _ := ctx.Value(gin.ContextRequestKey).(*http.Request); request != nil {
		return request.Context()
	}
	return nil
}

func (ginFramework) IsOwn(key, value any) bool {
	_, isGin := value.(*gin.Context)
	return isGin || key == gin.ContextRequestKey
}
