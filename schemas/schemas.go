// Package schemas holds the JSON Schemas of the two kinds of file, for editors.
// They are generated from the types of package manifest.
package schemas

import _ "embed" // For the schemas.

//go:generate go run ../manifest/internal/schemagen ../manifest .

// Manifest is the JSON Schema of kind: Manifest.
//
//go:embed manifest.schema.json
var Manifest string

// Cluster is the JSON Schema of kind: Cluster.
//
//go:embed cluster.schema.json
var Cluster string
