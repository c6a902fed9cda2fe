"""Routes for bulk rollbacks."""

from fastapi import APIRouter

router = APIRouter(tags=["Bulk rollbacks"])
