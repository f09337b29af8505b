# frozen_string_literal: true

module Unstale
  # Where in the site's code a render did something. Only a render that `unstale doctor` ordered keeps these.
  class Clues
    MAX = 500

    def initialize
      @places = {}
      @queries = []
    end

    # `kind` is the reason that it may lead to.
    def add(kind, name = "")
      @places[[kind, name]] ||= place if @places.size < MAX
    end

    # Keeps the query itself and not its text, since Columns may still rewrite that.
    def add_query(query)
      @queries << [query, place] if @queries.size < MAX
    end

    def to_a
      statements = @queries.map { |query, where| ["statement", query[:sql], where] }
      @places.map { |(kind, name), where| [kind, name, where] } + statements.uniq
    end

    private

    def place
      frame = caller_locations.find { |each| Callers.application?(each.path.to_s) }
      frame ? "#{frame.path.delete_prefix(Callers.root)}:#{frame.lineno}" : ""
    end
  end
end
