# Values stay out of the bundle. Each site writes its own.
database: {password: change-me}
