"""The `keras-sinc` command line, with one module per subcommand.

Importing `keras_sinc` imports Keras, which takes seconds and reads the environment variables. This
package is therefore outside it, and imports only the standard library until a subcommand runs.
"""
